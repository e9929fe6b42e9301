"""An executable specification of Asteroid Dodge, in plain Python.

It follows docs/environments.md and docs/hierarchy.md, and shares no code with the package. `x` is the position of the
paddle's left edge, and columns are real numbers.
"""

import copy
from dataclasses import dataclass

ROCK_STREAM, SUBGOAL_STREAM = 0, 1


def random_bits(seed, episode, stream, counter):
    """Return 64 random bits from a counter-based SplitMix64 generator."""

    def mix_bits(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    golden_gamma = 0x9E3779B97F4A7C15
    key = mix_bits((seed + golden_gamma) % 2**64)
    index = episode * 2**34 + counter * 4 + stream
    return mix_bits((key + golden_gamma * index) % 2**64)


def select_item(items, bits, part=0):
    """Return a uniformly random element of `items`, using the 21-bit field number `part` of `bits`."""
    field = (bits >> 21 * part) % 2**21
    return items[field * len(items) // 2**21]


@dataclass
class Rock:
    col: float
    row: int
    drift: float
    speed: int

    def move(self):
        self.col += self.drift
        self.row += self.speed
        if not 0 <= self.col <= 31:  # reflect at the wall
            self.col = -self.col if self.col < 0 else 62 - self.col
            self.drift = -self.drift

    def predict_landing(self):
        """Return the number of steps until the rock lands, and its landing column."""
        rock, steps = copy.copy(self), 0
        while rock.row < 31:
            rock.move()
            steps += 1
        return steps, rock.col


@dataclass
class Dodge:
    seed: int
    spawn_interval: int = 4
    max_rocks: int = 12
    speeds: tuple = (1, 2)
    paddle_width: int = 3
    max_drift: float = 0.25
    reward: str = "shaped"
    interval: int = 16
    has_manager: bool = False
    episode: int = -1

    # Dynamics

    def reset(self):
        self.episode += 1
        self.max_x = 32 - self.paddle_width
        self.x, self.t, self.rocks = self.max_x // 2, 0, []
        self.set_subgoal(self.get_lane(self.x), 0)
        self.renew_subgoal()

    def step(self, action):
        """Return the reward of each task, and whether the paddle collided."""
        self.x = min(max(self.x + action - 1, 0), self.max_x)
        self.t += 1
        for rock in self.rocks:
            rock.move()
        collided = any(self.collides(rock.col, self.x) for rock in self.rocks if rock.row >= 31)
        self.rocks = [rock for rock in self.rocks if rock.row < 31]
        if self.t % self.spawn_interval == 0 and len(self.rocks) < self.max_rocks:
            self.spawn_rock()
        rewards = self.compute_rewards(collided)
        self.dwell -= 1
        self.renew_subgoal()
        return rewards, collided

    def spawn_rock(self):
        bits = random_bits(self.seed, self.episode, ROCK_STREAM, self.t)
        max_sixteenths = int(self.max_drift * 16)
        col = select_item(range(32), bits, part=0)
        speed = select_item(self.speeds, bits, part=1)
        drift = select_item(range(-max_sixteenths, max_sixteenths + 1), bits, part=2) / 16
        self.rocks.append(Rock(col, 0, drift, speed))

    def get_center(self, x):
        return x + (self.paddle_width - 1) / 2

    def collides(self, col, x):
        return abs(col - self.get_center(x)) <= self.paddle_width / 2

    # Rewards

    def compute_rewards(self, collided):
        clearance = min(min(self.get_gaps(), default=0) / 16, 1)
        shaped = 0.01 + 0.02 * clearance - min(0.04 * self.count_danger(), 0.15)
        base = -1 if collided else {"shaped": shaped, "alive": 0.01, "sparse": 0}[self.reward]
        distance = abs(self.get_lane_position(self.target) - self.x) / self.max_x
        earns_bonus = self.is_in_region() and not collided
        return {
            "base": base,
            "reach": (0.1 if self.is_in_region() else -0.05 * distance) - collided,
            "survival": base + 0.005 * earns_bonus,
            "landing_worker": base + 0.02 * earns_bonus,
        }

    def get_gaps(self):
        """Return the horizontal distance from the paddle's center to each rock in row 25 or later."""
        return [abs(rock.col - self.get_center(self.x)) for rock in self.rocks if rock.row >= 25]

    def count_danger(self):
        return sum(gap <= self.paddle_width / 2 + 2.5 for gap in self.get_gaps())

    # Lanes and subgoals

    def get_lane(self, x):
        return x * 12 // (self.max_x + 1)

    def get_lane_position(self, lane):
        return (2 * lane + 1) * (self.max_x + 1) // 24

    def is_in_region(self):
        return abs(self.get_lane(self.x) - self.target) <= 1

    def set_subgoal(self, lane, steps):
        """Set the target. `dwell` counts the steps that the subgoal has left."""
        self.target, self.dwell, self.duration = lane, steps, max(steps, 1)

    def renew_subgoal(self):
        if self.dwell == 0 and not self.has_manager:
            bits = random_bits(self.seed, self.episode, SUBGOAL_STREAM, self.t)
            self.set_subgoal(select_item(range(12), bits), self.interval)

    def get_action_mask(self):
        """Return 1 for the paddle's lane, and for each lane to which it can move directly without a collision."""
        landings, mask = [rock.predict_landing() for rock in self.rocks], []
        for lane in range(12):
            offset = self.get_lane_position(lane) - self.x
            direction = 1 if offset > 0 else -1
            is_blocked = any(
                steps <= abs(offset) and self.collides(col, self.x + direction * steps) for steps, col in landings
            )
            mask.append(int(lane == self.get_lane(self.x) or not is_blocked))
        return mask

    # Observations

    def observe_flat(self):
        values = [self.x / self.max_x]
        for rock in self.rocks:
            values += [rock.col / 31, rock.row / 31, rock.drift / (self.max_drift or 1), rock.speed / max(self.speeds)]
        return values + [0] * (65 - len(values))

    def observe_landing(self, landing_steps, landing_reach):
        landings, values = [rock.predict_landing() for rock in self.rocks], [self.x / self.max_x]
        for step in range(1, landing_steps + 1):
            cols = [col for steps, col in landings if steps == step]
            for x in range(self.x - landing_reach, self.x + landing_reach + 1):
                values.append(not 0 <= x <= self.max_x or any(self.collides(col, x) for col in cols))
        return values

    def get_subgoal_features(self):
        target_x = self.get_lane_position(self.target)
        offset = target_x - self.x
        return [target_x / self.max_x, offset / self.max_x, self.dwell / self.duration, self.is_in_region()]

    def observe_reach(self):
        return [self.x / self.max_x, *self.get_subgoal_features(), min(self.count_danger(), 4) / 4]

    def observe_full(self):
        return self.observe_flat() + self.get_subgoal_features()

    def observe_compact(self):
        center, values = self.get_center(self.x), self.observe_reach()
        for rock in sorted(self.rocks, key=lambda rock: (-rock.row, abs(rock.col - center)))[:3]:
            values += [(rock.col - center) / 31, (31 - rock.row) / 31, rock.speed / max(self.speeds)]
        return values + [0] * (15 - len(values))

    def observe_nearby(self):
        compact = self.observe_compact()
        return [compact[0], *compact[5:]]

    def observe_landing_worker(self):
        _, offset, _, in_region = self.get_subgoal_features()
        return [*self.observe_landing(8, 4), offset, in_region]

    def observe_manager(self):
        landings = [rock.predict_landing() for rock in self.rocks]

        def get_time_to_impact(x):
            return min([20] + [steps for steps, col in landings if self.collides(col, x)]) / 20

        times = [get_time_to_impact(self.get_lane_position(lane)) for lane in range(12)]
        clusters = [sum(times[max(lane - 1, 0) : lane + 2]) / 3 for lane in range(12)]
        subgoal = [self.get_lane(self.x) / 11, self.target / 11, self.dwell / self.duration]
        paddle = [self.x / self.max_x, min(self.count_danger(), 4) / 4, get_time_to_impact(self.x)]
        return times + clusters + self.get_action_mask() + subgoal + paddle
