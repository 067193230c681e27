"""The one training loop. It holds the locks for one step at a time, and never while the env runs."""

from collections.abc import Iterator

from kerashyper.agents.run import Episode, Run
from kerashyper.envs.drivers import Driver, Outcome
from kerashyper.interruptions import Interruption
from kerashyper.replay import Seen


def train(run: Run, driver: Driver, interruption: Interruption) -> Iterator[list[Episode]]:
    """Step the env and learn, for ever. After each step, yield the episodes that it ended."""
    # An earlier call may have stopped with steps in hand.
    outcomes = [lane.outcome for lane in map(run.lanes.get, driver.waiting) if lane and lane.outcome]
    while True:
        seen: list[Seen | None] = []
        while not outcomes:
            outcomes, seen = _step(run, driver, interruption)
        interruption.is_safe = False
        with run.locks:
            if seen:
                run.arrive(outcomes, seen)
            due, outcomes = outcomes[: driver.steps_at_once], outcomes[driver.steps_at_once :]
            episodes = run.record(due)
            # On a GPU this only queues the updates, and the env takes its next step while they run.
            run.learn_on_schedule(len(due))
        interruption.is_safe = True
        yield episodes


def train_offline(run: Run, interruption: Interruption, last_step: int) -> Iterator[list[Episode]]:
    """Learn from what is stored, for ever. Each update counts as a step."""
    while True:
        interruption.is_safe = False
        with run.locks:
            run.n_steps += run.learn_offline(last_step - run.n_steps)
        interruption.is_safe = True
        yield []


def _step(run: Run, driver: Driver, interruption: Interruption) -> tuple[list[Outcome], list[Seen | None]]:
    try:
        interruption.is_safe = True
        starts = driver.starts()
        seen = [run.check(start) for start in starts] if starts else []
        interruption.is_safe = False
        with run.locks:
            if starts:
                run.begin(starts, seen)
            lanes = [run.lanes.get(key) for key in driver.waiting]
            live = [lane for lane in lanes if lane and not lane.hold]
            for lane, action in zip(live, run.explore(live, run.rngs["training"], is_training=True), strict=True):
                lane.action = action
        interruption.is_safe = True
        # A vector env ignores the action of a lane that it is about to reset.
        outcomes = driver.step([run.actions.decode(lane.action if lane else run.actions.first) for lane in lanes])
        seen = [run.check(outcome) for outcome in outcomes]
        interruption.is_safe = False
    except BaseException as error:
        # The env's state is now unknown. What is stored stays, as if a time limit had ended the episode.
        driver.abandon()
        with run.locks:
            run.lanes.clear()
        if interruption.requested and isinstance(error, Exception):
            raise KeyboardInterrupt from error  # The signal has reached the env's processes too.
        if type(error) in (ValueError, RuntimeError):
            message = f"At step {run.n_steps + 1}: {error}"
            raise type(error)(message).with_traceback(error.__traceback__) from error.__cause__
        raise
    return outcomes, seen
