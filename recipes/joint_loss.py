"""Joint log-loss of `HypermodelClassifier`, beside a plain network, dropout and an ensemble of 10.

A joint prediction is the probability of 10 labels together, averaged over sampled models. Ten random rows test little
more than the marginals do, so `dyadic` draws the 10 from two rows (Osband et al., 2022). All have the same hidden
layers, updates and data. The peers are run with each of --decays.
"""

import time
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import special
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from kerashyper import HypermodelClassifier
from kerashyper.tables import write_table
from recipes.helpers.options import at_least, make_parser

import keras  # isort: skip  After kerashyper, which picks an installed backend.

N_JOINT = 10
N_TUPLES = 2000
N_SAMPLES = 200
N_MEMBERS = 10
DROPOUT = 0.2
# As in `HypermodelClassifier`.
WIDTH = 64
BATCH_SIZE = 64
LEARNING_RATE = 3e-3
OUR_DECAY = 0.3
TABLES: dict[str, tuple[Callable, int]] = {  # The data, and how many rows to train on.
    "digits": (lambda: datasets.load_digits(return_X_y=True), 200),
    "moons": (lambda: datasets.make_moons(1000, noise=0.25, random_state=0), 40),
    "breast_cancer": (lambda: datasets.load_breast_cancer(return_X_y=True), 50),
    # The defaults were chosen without these.
    "wine": (lambda: datasets.load_wine(return_X_y=True), 20),
    "iris": (lambda: datasets.load_iris(return_X_y=True), 20),
    "clusters": (lambda: datasets.make_classification(2000, n_informative=6, n_classes=4, random_state=0), 500),
}


def log_losses(logits: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, float]:
    """From logits of shape (samples, rows, classes). The joint ones are for all 10 labels, in nats."""
    rng = np.random.default_rng(seed)
    own = special.log_softmax(logits, axis=2)[:, np.arange(len(labels)), labels]
    tuples = rng.integers(len(labels), size=(N_TUPLES, N_JOINT))
    pairs = np.take_along_axis(tuples, rng.integers(2, size=tuples.shape), axis=1)
    sums = {"marginal": own, "joint": own[:, tuples].sum(axis=2), "dyadic": own[:, pairs].sum(axis=2)}
    return {name: float(np.log(len(own)) - special.logsumexp(logs, axis=0).mean()) for name, logs in sums.items()}


def network(x: np.ndarray, y: np.ndarray, steps: int, decay: float, rate: float, rng: np.random.Generator) -> Callable:
    penalty = keras.regularizers.L2(decay / len(x))
    model = keras.Sequential([keras.Input(x.shape[1:])])
    for n_inputs in (x.shape[1], WIDTH):
        kernel = rng.standard_normal((n_inputs, WIDTH), np.float32) * np.float32(np.sqrt(2 / (n_inputs + WIDTH)))
        start = keras.initializers.Constant(kernel)
        model.add(keras.layers.Dense(WIDTH, "relu", kernel_initializer=start, kernel_regularizer=penalty))
        if rate:
            model.add(keras.layers.Dropout(rate))
    model.add(keras.layers.Dense(int(y.max()) + 1, kernel_regularizer=penalty))
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(LEARNING_RATE, steps))
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    batches = rng.integers(len(x), size=steps * BATCH_SIZE)
    model.fit(x[batches].astype(np.float32), y[batches], BATCH_SIZE, shuffle=False, verbose=0)

    def sample(rows: np.ndarray) -> np.ndarray:
        """A sample is one mask for all rows, so that their predictions are those of one model."""
        for layer in [layer for layer in model.layers if isinstance(layer, keras.layers.Dense)][:-1]:
            kernel, bias = layer.get_weights()
            rows = np.maximum(rows @ kernel + bias, 0) * (rng.random(len(bias)) >= rate) / (1 - rate)
        kernel, bias = model.layers[-1].get_weights()
        return rows @ kernel + bias

    return sample


def compare(table: str, seed: int, steps: int, decays: list[float]) -> Iterator[dict]:
    load, n_rows = TABLES[table]
    x, labels = load()
    x, x_test, y, y_test = train_test_split(x, labels, train_size=n_rows, stratify=labels, random_state=seed)
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    began = time.process_time()

    def row(model: str, decay: float, seconds: float, logits: list | np.ndarray) -> dict:
        keys = {"table": table, "seed": seed, "model": model, "decay": decay, "seconds": seconds}
        return keys | log_losses(np.asarray(logits), y_test, seed)

    ours = HypermodelClassifier(steps=steps, random_state=seed).fit(x, y)
    yield row("hypermodel", OUR_DECAY, time.process_time() - began, ours.sample_logits(x_test, N_SAMPLES, seed))
    x, x_test = map(StandardScaler().fit(x).transform, (x, x_test))
    for decay in decays:
        began = time.process_time()
        members = [network(x, y, steps, decay, 0, rng) for _ in range(N_MEMBERS)]
        seconds = time.process_time() - began
        began = time.process_time()
        dropout = network(x, y, steps, decay, DROPOUT, rng)
        yield row("dropout", decay, time.process_time() - began, [dropout(x_test) for _ in range(N_SAMPLES)])
        yield row("ensemble", decay, seconds, [member(x_test) for member in members])
        yield row("plain", decay, seconds / N_MEMBERS, [members[0](x_test)])


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, seeds=[0, 1, 2], tracks=False)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES), help="default: all")
    parser.add_argument("--steps", type=at_least(1), default=1000, help="default: %(default)s")
    parser.add_argument("--decays", nargs="*", type=float, default=[0.1], help="the L2 penalty times the rows")
    args = parser.parse_args(argv)
    runs = (compare(table, seed, args.steps, args.decays) for table in args.tables for seed in args.seeds)
    results = pd.DataFrame(row for run in runs for row in run).round(3)
    write_table(args.output / "joint_loss.csv", results)
    print(results.drop(columns="seed").groupby(["table", "model", "decay"]).mean().round(2).to_string())


if __name__ == "__main__":
    main()
