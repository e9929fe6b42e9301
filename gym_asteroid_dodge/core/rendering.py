"""Drawing primitives and the display window."""

import io
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from typing import ClassVar, NamedTuple
from weakref import WeakSet

import numpy as np
from gymnasium.error import Error

with redirect_stdout(io.StringIO()):  # suppresses the import banner
    import pygame

Color = tuple[int, int, int]

TEXT_COLOR: Color = (226, 232, 245)
MUTED_COLOR: Color = (122, 134, 165)
PANEL_COLOR: Color = (8, 10, 22)
FIELD_COLOR: Color = (20, 25, 52)
PADDLE_COLOR: Color = (94, 234, 212)
ALERT_COLOR: Color = (255, 84, 94)
INACTIVE_COLOR: Color = (62, 72, 112)

STATUS_BAR_HEIGHT = 32
MAX_IMAGE_SIZE = 256, 192  # of an `ObservationImage`, in pixels
SUPERSAMPLING = 4  # sprites are drawn at this scale and then downsampled, for antialiasing
DISPLAY_FPS = 60

_STAR_COUNT = 70
_TILE_GAP = 8
_MAX_HEATMAP_CELL_SIZE = 24
_MAX_WINDOW_SIDE = 1_000
_MAX_BUFFERED_KEYS = 16
_SDL_SIGNAL_VARIABLE = "SDL_NO_SIGNAL_HANDLERS"


class ObservationImage(NamedTuple):
    """A rendered observation, and a caption that explains how to read it."""

    surface: pygame.Surface
    caption: str


def make_surface(width: int, height: int, color: Color = PANEL_COLOR) -> pygame.Surface:
    surface = pygame.Surface((width, height), depth=32)
    surface.fill(color)
    return surface


@cache
def get_background(width: int, height: int) -> pygame.Surface:
    """Return a star field with an empty status bar. The surface is cached, so copy it before drawing on it."""
    gradient = np.linspace(0, 1, height)[None, :, None]
    pixels = np.repeat((1 - gradient) * (12, 15, 35) + gradient * (28, 34, 70), width, axis=0)
    rng = np.random.default_rng(0)
    stars = rng.integers(width, size=_STAR_COUNT), rng.integers(height, size=_STAR_COUNT)
    pixels[stars] += rng.uniform(20, 70, (_STAR_COUNT, 1))
    surface = make_surface(width, height)
    pygame.surfarray.blit_array(surface, pixels.astype(np.uint8))
    surface.fill(PANEL_COLOR, (0, 0, width, STATUS_BAR_HEIGHT))
    return surface


def make_sprite_canvas(width: int, height: int, color: Color) -> pygame.Surface:
    """Return a supersampled transparent surface. Its hidden `color` prevents dark fringes after `downsample`."""
    canvas = pygame.Surface((SUPERSAMPLING * width, SUPERSAMPLING * height), pygame.SRCALPHA)
    canvas.fill((*color, 0))
    return canvas


def downsample(canvas: pygame.Surface) -> pygame.Surface:
    """Scale a surface from `make_sprite_canvas` to its final size."""
    width, height = canvas.get_size()
    return pygame.transform.smoothscale(canvas, (width // SUPERSAMPLING, height // SUPERSAMPLING))


@cache
def get_rounded_rect(width: int, height: int, color: Color, radius: int) -> pygame.Surface:
    canvas = make_sprite_canvas(width, height, color)
    pygame.draw.rect(canvas, color, canvas.get_rect(), border_radius=SUPERSAMPLING * radius)
    return downsample(canvas)


def draw_text(
    surface: pygame.Surface, text: str, color: Color = TEXT_COLOR, size: int = 24, **anchor: tuple[int, int]
) -> None:
    """Draw `text` on `surface`. `anchor` is one position attribute of `pygame.Rect`, such as `midleft=(10, 16)`."""
    if not pygame.font.get_init():
        pygame.font.init()
    image = _get_font(size).render(text, True, color)
    surface.blit(image, image.get_rect(**anchor))


@cache
def _get_font(size: int) -> pygame.font.Font:
    pygame.register_quit(_get_font.cache_clear)  # pygame.quit() invalidates all fonts, and any library may call it
    return pygame.font.Font(None, size)


def render_heatmap(values: np.ndarray, color: Color = PADDLE_COLOR) -> pygame.Surface:
    """Render a matrix of values from -1 to 1 as cells. Brightness shows magnitude, and negative values are red."""
    row_count, column_count = values.shape
    max_width, max_height = MAX_IMAGE_SIZE
    cell_size = max(min(max_width // column_count, max_height // row_count, _MAX_HEATMAP_CELL_SIZE), 1)
    fill_size = cell_size - 1 if cell_size > 3 else cell_size  # leaves grid lines between large cells
    surface = make_surface(column_count * cell_size, row_count * cell_size)
    for (row, column), value in np.ndenumerate(values):
        cell_color = pygame.Color(FIELD_COLOR).lerp(color if value > 0 else ALERT_COLOR, min(abs(float(value)), 1))
        surface.fill(cell_color, (column * cell_size, row * cell_size, fill_size, fill_size))
    return surface


def stack_horizontally(frames: list[pygame.Surface]) -> pygame.Surface:
    """Return one surface with `frames` side by side. Their sizes may differ."""
    surface = make_surface(sum(frame.get_width() for frame in frames), max(frame.get_height() for frame in frames))
    left = 0
    for frame in frames:
        left = surface.blit(frame, (left, 0)).right
    return surface


def tile_frames(frames: list[pygame.Surface], column_count: int | None = None) -> pygame.Surface:
    """Return one surface with `frames` in a grid, which is square by default. Every tile fits the largest frame."""
    column_count = column_count or math.ceil(math.sqrt(len(frames)))
    row_count = math.ceil(len(frames) / column_count)
    width, height = np.max([frame.get_size() for frame in frames], axis=0) + _TILE_GAP
    surface = pygame.Surface((column_count * width - _TILE_GAP, row_count * height - _TILE_GAP), depth=32)
    for index, frame in enumerate(frames):
        row, column = divmod(index, column_count)
        surface.blit(frame, (column * width, row * height))
    return surface


def surface_to_array(surface: pygame.Surface) -> np.ndarray:
    """Return a new RGB array of shape (height, width, 3)."""
    pixels = np.empty((surface.get_height(), surface.get_width(), 3), np.uint8)
    pygame.image.frombuffer(pixels.data, surface.get_size(), "RGB").blit(surface, (0, 0))
    return pixels


class Window:
    """A window that opens on the first frame. Once `closed` is true, `show` and `animate` return immediately."""

    _open_windows: ClassVar[WeakSet[Window]] = WeakSet()

    def __init__(self, title: str) -> None:
        self.title = title
        self.closed = False
        self.key_presses: list[int] = []
        self._native: pygame.Window | None = None
        self._clock = pygame.time.Clock()

    def animate(self, render: Callable[[float], pygame.Surface], steps_per_second: float) -> None:
        """Show one environment step in real time. `render(phase)` returns the frame at that fraction of the step."""
        frame_count = max(round(DISPLAY_FPS / steps_per_second), 1)
        for frame_number in range(1, frame_count + 1):
            if not self.closed:
                self.show(render(frame_number / frame_count))
                self._clock.tick(frame_count * steps_per_second)

    def show(self, frame: pygame.Surface) -> None:
        """Display `frame`, scaled to fit the window, and process pending events."""
        if self.closed:
            return
        if self._native is None or not _is_alive(self._native):
            self._native = _open_native_window(self.title, frame.get_size())
            self._open_windows.add(self)
        screen = self._native.get_surface()
        if frame.get_size() != screen.get_size():
            frame = pygame.transform.smoothscale(frame, frame.get_rect().fit(screen.get_rect()).size)
            screen.fill((0, 0, 0))
        screen.blit(frame, frame.get_rect(center=screen.get_rect().center))
        self._native.flip()
        self._dispatch_events()

    def close(self) -> None:
        """Close this window, and leave pygame initialized for the others."""
        if self._native is not None and _is_alive(self._native):
            self._native.destroy()
        self._native, self.closed = None, True
        self._open_windows.discard(self)

    def _dispatch_events(self) -> None:
        """Deliver pending events to all open windows, because they share one event queue."""
        for event in pygame.event.get():
            for window in list(self._open_windows):
                if getattr(event, "window", None) not in (None, window._native):
                    continue
                if event.type in (pygame.WINDOWCLOSE, pygame.QUIT):
                    window.close()
                elif event.type == pygame.KEYDOWN:
                    window.key_presses = [*window.key_presses, event.key][-_MAX_BUFFERED_KEYS:]


def _is_alive(window: pygame.Window) -> bool:
    """Return whether `window` still exists. Another library destroys it by calling `pygame.display.quit()`."""
    try:
        return pygame.display.get_init() and bool(window.get_surface())
    except pygame.error:
        return False


def _open_native_window(title: str, size: tuple[int, int]) -> pygame.Window:
    no_display_error = Error("no display is available; use render_mode='rgb_array' or `asteroid-dodge record`")
    try:
        with _disable_sdl_signal_handlers():
            pygame.display.init()
    except pygame.error:
        raise no_display_error from None
    if pygame.display.get_driver() in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
        pygame.display.quit()
        raise no_display_error
    scale = min(1, _MAX_WINDOW_SIDE / max(size))
    window_size = round(size[0] * scale), round(size[1] * scale)
    if hasattr(pygame, "Window"):
        return pygame.Window(title, window_size, resizable=True)
    return _LegacyWindow(title, window_size)  # type: ignore[return-value]


@contextmanager
def _disable_sdl_signal_handlers() -> Iterator[None]:
    """Stop SDL from converting SIGTERM to an event, after which the signal would never terminate the process."""
    set_by_user = _SDL_SIGNAL_VARIABLE in os.environ
    os.environ.setdefault(_SDL_SIGNAL_VARIABLE, "1")
    try:
        yield
    finally:
        if not set_by_user:
            del os.environ[_SDL_SIGNAL_VARIABLE]


class _LegacyWindow:
    """A `pygame.Window` substitute for the original pygame, which installs over pygame-ce and has only one window."""

    def __init__(self, title: str, size: tuple[int, int]) -> None:
        self._size = size
        pygame.display.set_caption(title)

    def get_surface(self) -> pygame.Surface:
        return pygame.display.get_surface() or pygame.display.set_mode(self._size, pygame.RESIZABLE)

    def flip(self) -> None:
        pygame.display.flip()

    def destroy(self) -> None:
        pygame.display.quit()
