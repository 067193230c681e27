"""The one training loop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kerashyper.agents.trainer import Episode, Trainer
from kerashyper.envs.drivers import Driver


class Interruption:
    """Holds Ctrl-C back until the agent is whole. A second Ctrl-C also breaks into an env or a callback."""

    def __init__(self) -> None:
        self.requested = False
        self.is_safe = True

    def _handle(self, *_: Any) -> None:
        if self.requested and self.is_safe:
            raise KeyboardInterrupt
        self.requested = True

    @contextmanager
    def watching(self) -> Iterator[None]:
        is_ours = threading.current_thread() is threading.main_thread()
        is_ours = is_ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if is_ours:
            signal.signal(signal.SIGINT, self._handle)
        try:
            yield
        finally:
            if is_ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Raise a Ctrl-C only after the block, which would leave the agent broken if it were cut short."""
    interruption = Interruption()
    interruption.is_safe = False
    with interruption.watching():
        yield
    if interruption.requested:
        raise KeyboardInterrupt


def run(trainer: Trainer, driver: Driver, interruption: Interruption) -> Iterator[list[Episode]]:
    """Step the env and learn, for ever. After each step, yield the episodes that it ended."""
    lanes, decode = range(driver.n_lanes), trainer.policy.actions.decode
    while True:
        try:
            if starts := driver.starts():
                seen = [trainer.check(start) for start in starts]
                interruption.is_safe = False
                trainer.begin(starts, seen)
                interruption.is_safe = True
            actions = [trainer.choose(lane) for lane in lanes]
            outcomes = driver.step([decode(action) for action in actions])
            seen = [trainer.check(outcome) for outcome in outcomes]
            interruption.is_safe = False
        except BaseException as error:
            # The env's state is now unknown. What is stored stays, as if a time limit had ended the episode.
            driver.abandon()
            trainer.lanes.clear()
            if type(error) in (ValueError, RuntimeError):
                message = f"At step {trainer.n_steps + 1}: {error}"
                raise type(error)(message).with_traceback(error.__traceback__) from error.__cause__
            raise
        episodes = trainer.record(outcomes, seen, actions)
        # On a GPU this only queues the updates, and the env takes its next step while they run.
        trainer.learn_on_schedule(len(outcomes))
        interruption.is_safe = True
        yield episodes
