"""The base class of callbacks, how they are told that training begins and ends, and the progress bar."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from kerashyper.agents.history import Episode
from kerashyper.runtime.progress import progress_bar


class Training(Protocol):
    """What is needed here of an `Agent`."""

    interrupted_: bool

    @property
    def n_steps_(self) -> int: ...

    @property
    def history_(self) -> dict[str, list]: ...


AnyAgent = TypeVar("AnyAgent", bound=Training)


class Callback(Generic[AnyAgent]):
    """Subclass this, and override what you need. A callback may act, evaluate, save, or call `agent.stop()`."""

    def saved_run(self) -> Path | None:
        """A file from which `fit` is to go on, instead of starting afresh."""
        return None

    def on_fit_begin(self, agent: AnyAgent, steps: int) -> None:
        """Called as `fit` or `partial_fit` starts, with the number of steps that it was asked for."""

    def on_episode_end(self, agent: AnyAgent, episode: Episode) -> None:
        """Called for each training episode that ends, before `on_step`."""

    def on_step(self, agent: AnyAgent) -> None:
        """Called after each step. A vector env adds several to `agent.n_steps_` at once."""

    def on_fit_end(self, agent: AnyAgent, error: BaseException | None) -> None:
        """Called however training ends. `error` is what ended it: a `KeyboardInterrupt` for Ctrl-C."""


def checked_callbacks(callbacks: Iterable[Callback] | Callback | None, verbose: bool) -> list[Callback]:
    callbacks = [callbacks] if isinstance(callbacks, Callback) else list(callbacks or ())
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise TypeError(f"A callback must be an instance of kerashyper.callbacks.Callback. Received: {callback!r}")
    return [*callbacks, ProgressBar()] if verbose else callbacks


@contextmanager
def notifying(callbacks: list[Callback], agent: Training, steps: int) -> Iterator[Callable[[], None]]:
    """Yield a function that begins the callbacks. Each that began is told of the end, even if an earlier one raises."""
    error: BaseException | None = None
    begun: list[Callback] = []

    def begin() -> None:
        for callback in callbacks:
            callback.on_fit_begin(agent, steps)
            begun.append(callback)

    try:
        yield begin
    except KeyboardInterrupt as interrupt:
        error = interrupt
        agent.interrupted_ = True
    except BaseException as failure:
        error = failure
        raise
    finally:
        with ExitStack() as endings:
            for callback in reversed(begun):
                endings.callback(callback.on_fit_end, agent, error)


class ProgressBar(Callback):
    def on_fit_begin(self, agent: Training, steps: int) -> None:
        self._first_step = agent.n_steps_
        self._bar = progress_bar(type(agent).__name__, steps, "steps")

    def on_step(self, agent: Training) -> None:
        if self._bar.update(agent.n_steps_ - self._first_step - self._bar.n):
            self._show_return(agent)

    def on_fit_end(self, agent: Training, error: BaseException | None) -> None:
        self._show_return(agent)
        self._bar.close()

    def _show_return(self, agent: Training) -> None:
        if recent := agent.history_["return"][-20:]:
            self._bar.set_postfix_str(f"return {sum(recent) / len(recent):.4g}", refresh=False)
