"""A pure-Python reference implementation of docs/route.md, which shares no code with the package."""

from dataclasses import dataclass

from tests.dodge.reference import Dodge, random_bits, select_item


def generate_route(stops, route_seed, distribution="alternating"):
    lanes = [5 if distribution == "alternating" else 4]
    for stop in range(stops):
        bits = random_bits(route_seed, episode=0, stream=stop, counter=0)
        if distribution == "alternating":
            lanes.append(select_item([lane for lane in range(2, 10) if abs(lane - lanes[-1]) >= 4], bits))
        else:
            lanes.append(select_item([lane for lane in (1, 4, 7, 10) if lane != lanes[-1]], bits))
    return tuple(lanes[1:])


@dataclass
class Route:
    dodge: Dodge
    stops: int = 7
    route_seed: int = 0
    reward: str = "routes"
    action_repeat: int = 1
    route_distribution: str = "alternating"

    def reset(self):
        self.dodge.reset()
        self.route = generate_route(self.stops, self.route_seed, self.route_distribution)
        self.leg = self.routes = 0

    def step(self, action):
        total_reward = 0
        for _ in range(self.action_repeat):
            if self.dodge.step(action)[1]:
                return total_reward - 1, True
            if self.dodge.t % 32 == 0:
                reached_stop = abs(self.dodge.get_lane(self.dodge.x) - self.route[self.leg]) <= 1
                self.leg = self.leg + 1 if reached_stop else 0
                total_reward += reached_stop if self.reward == "stops" else self.leg == self.stops
                if self.leg == self.stops:
                    self.leg, self.routes = 0, self.routes + 1
        return total_reward, False

    def observe_progress(self):
        return [leg == self.leg for leg in range(12)] + [self.dodge.t % 32 / 32]

    def observe_flat(self):
        return self.dodge.observe_flat() + self.observe_progress()

    def observe_landing(self):
        return self.dodge.observe_landing(8, 4) + self.observe_progress()

    def observe_manager(self):
        return [self.dodge.x / self.dodge.max_x, *self.observe_progress()]
