"""A pure-Python reference implementation of docs/breakout.md, which shares no code with the package."""

import math
from itertools import compress, product

from tests.dodge.reference import random_bits


class Breakout:
    def __init__(self, seed, episode=0):
        angle = ((random_bits(seed, episode, 0, 0) >> 11) / 2**53 - 0.5) * math.pi / 2
        self.paddle, self.x, self.y, self.score = 300, 340.0, 442.0, 0
        self.vx, self.vy = 5 * math.sin(angle), -5 * math.cos(angle)
        self.bricks = [(10 + 70 * column, 60 + 20 * row) for row in range(6) for column in range(9)]
        self.is_present = [True] * 54

    def overlaps_ball(self, left, top, width, height):
        return left < self.x + 16 and self.x < left + width and top < self.y + 16 and self.y < top + height

    def step(self, action):
        self.paddle = min(max(self.paddle + 7 * (action - 1), 0), 560)
        previous_x, points = self.x, 0
        self.x += self.vx
        self.y += self.vy
        if self.x <= 0 or self.x >= 624:
            self.x, self.vx = min(max(self.x, 0), 624), -self.vx
        if self.y < 0:
            self.y, self.vy = 0, -self.vy
        for index, (left, top) in enumerate(self.bricks):
            if self.is_present[index] and self.overlaps_ball(left, top, 60, 15):
                if previous_x + 16 <= left or previous_x >= left + 60:
                    self.vx = -self.vx
                else:
                    self.vy = -self.vy
                points = 0 if all(self.is_present) else 3
                self.is_present[index] = False
                points += 0 if any(self.is_present) else 1000
                break
        self.score += points
        offset = (self.x + 8) - (self.paddle + 40)
        if self.overlaps_ball(self.paddle, 458, 80, 12):
            self.y, self.vy, self.vx = 442, -abs(self.vy), min(max(self.vx + offset / 7, -20), 20)
        elif self.y > 458:
            return -0.05 * abs(offset), True
        return points, not any(self.is_present)

    def observe_state(self):
        return [self.paddle / 560, self.x / 624, self.y / 464, self.vx / 20, self.vy / 5, *self.is_present]

    def observe_grid(self):
        angle = math.degrees(math.atan2(self.vy, self.vx)) % 360
        return [self.paddle // 7, self.x // 7, self.y // 7, angle // 8, *self.is_present]

    def predict_landing(self):
        """Return the steps until the ball reaches the paddle's height, and its offset and vx then, ignoring bricks."""
        steps = max(442 - self.y if self.vy > 0 else 442 + self.y, 0) / abs(self.vy)
        x, vx = self.x + steps * self.vx, self.vx
        while not 0 <= x <= 624:
            x, vx = -x if x < 0 else 1248 - x, -vx
        return steps, x + 8 - self.paddle - 40, vx

    def encode_tiling(self, index):
        """Return one flag for each of 6 by 5 tiles. Tiling `index` displaces the borders by a fraction of a tile."""
        column = sum(
            self.x + 8 - self.paddle - 40 >= border - 48 * (index + 0.5) / 8 for border in (-72, -24, 24, 72, 120)
        )
        row = sum(self.vx >= border - 6 * (3 * index % 8 + 0.5) / 8 for border in (-6, 0, 6, 12))
        return [tile == (column, row) for tile in product(range(6), range(5))]

    def compute_features(self):
        dx = (self.x + 8 - self.paddle - 40) / 640
        paddle, x, y, vx, vy = self.observe_state()[:5]
        centers = [(left + 30, top + 7.5) for left, top in compress(self.bricks, self.is_present)]
        nearest_distance = min((math.dist(center, (self.x + 8, self.y + 8)) for center in centers), default=800) / 800
        steps, offset, landing_vx = self.predict_landing()
        return {
            "positions": [paddle, x, y, vx, vy],
            "distances": [x, 1 - x, y, dx, (442 - self.y) / 480, abs(dx), nearest_distance],
            "interactions": [dx * y, dx * vx, dx * vy, y * vx, y * vy, vx * vy],
            "sides": [
                (dx >= 0) == on_right and (vx >= 0) == moving_right for on_right in (0, 1) for moving_right in (0, 1)
            ],
            "landing": [
                *(offset / 640, min(max(offset / 80, -1), 1), min(steps / 256, 1), landing_vx / 20),
                *(self.vy > 0, 2 * paddle - 1, sum(self.is_present) / 54),
            ],
            "zones": [offset <= -20, -20 < offset <= 20, offset > 20],
            "tiles": [flag for tiling in range(8) for flag in self.encode_tiling(tiling)],
        }
