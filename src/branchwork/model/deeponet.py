"""The model, G(u)(y) ≈ Σₖ branchₖ(u) · trunkₖ(y), and all that a user can ask of it.

Each method hands over to the module that does the work. Those that need JAX or ONNX are imported on
first use, so that opening a model and showing its summary stays quick.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from branchwork.data.io import results
from branchwork.errors import BranchworkError
from branchwork.model import prediction, rollout, storage
from branchwork.model.inputs import guards
from branchwork.model.meshes.fixing import on_mesh
from branchwork.model.parts import ModelParts
from branchwork.model.trust import bars
from branchwork.numerics.grids import as_points
from branchwork.runtime.files import PathLike

if TYPE_CHECKING:
    from branchwork.model.inverse.inversion import Recovery


@dataclass(frozen=True, eq=False, repr=False)
class DeepONet(ModelParts):
    """A built or fitted operator network, G(u)(y) ≈ Σₖ branchₖ(u) · trunkₖ(y).

    The branch turns the m readings of the inputs u into p coefficients, and the trunk gives p
    functions of the point y. Get a model from `build`, `fit` or `load`; it cannot be changed.
    `budget` holds its error, `sensors` the places where it reads its inputs, and `points` those
    where it predicts by default. `ModelParts` lists the other attributes.

    Shapes below use n for samples, q for points, d for coordinates and c for components.

    Example:
        >>> import branchwork as bw
        >>> data = bw.generate("advection-1d", 60, points=17, tol=1e-3)
        >>> model, u = bw.fit(data[:50], branch="linear"), data[50:].inputs
        >>> model.built, model.points.shape, model.budget.norm
        (False, (17, 1), 'relative_l2')
    """

    def predict(
        self,
        inputs: Any,
        points: Any = None,
        sensors: Any = None,
        extrapolate: bool = False,
        mesh: Any = None,
    ) -> Any:
        """Predict the outputs for a batch of inputs, or for one.

        Args:
            inputs: Readings of shape (n, *shape), or a dict of such by name. An input with no
                leading axis serves every sample. NaN marks a missing reading.
            points: An array (q, d), a vector in 1D, a tuple of axis vectors, or (n, q, d) if each
                sample has its own. By default they are the model's own.
            sensors: Where the inputs were read, if not at `self.sensors`.
            extrapolate: Take inputs and points for which the budget does not hold. A built model
                then computes in true arithmetic, as its gadgets would fail.
            mesh: For a model fitted on meshes, the `Mesh` on which the fields lie and the outputs
                are wanted. With a list of meshes, fields and results are lists of arrays.

        Returns:
            Values of shape (n, q) or (n, q, c), or in the shape of the training outputs if no
            points are given. Several outputs come as a dict by name.

        Raises:
            BranchworkError: An input or a point lies where the model cannot answer.

        Example:
            >>> import branchwork as bw
            >>> data = bw.generate("advection-1d", 60, points=17, tol=1e-3)
            >>> model, u = bw.fit(data[:50], branch="linear"), data[50:].inputs
            >>> model.predict(u).shape, model.predict(u[0], points=[0.25, 0.5]).shape
            ((10, 17), (2,))
        """
        batch = prediction.gather(self, inputs, sensors, mesh=mesh)
        found = prediction.predict(self, batch, points, extrapolate)
        return prediction.shaped(self, found, found.values)

    def interval(
        self,
        inputs: Any,
        points: Any = None,
        coverage: float = 0.95,
        simultaneous: bool = False,
        sensors: Any = None,
        extrapolate: bool = False,
        mesh: Any = None,
    ) -> tuple[Any, Any]:
        """Return error bars (low, high), each shaped like the result of `predict`.

        A fitted model's bars are conformal: for inputs drawn like the training inputs, the share
        `coverage` of the true values lies between them. A built model gives its bound, whatever
        the coverage.

        Args:
            inputs: As for `predict`.
            points: As for `predict`.
            coverage: The share to be covered. It takes coverage/(1 − coverage) held-out runs.
            simultaneous: Cover that share of whole outputs, rather than of single values.
            sensors: As for `predict`.
            extrapolate: As for `predict`.
            mesh: As for `predict`.

        Example:
            >>> import branchwork as bw
            >>> data = bw.generate("advection-1d", 60, points=17, tol=1e-3)
            >>> model, u = bw.fit(data[:50], branch="linear"), data[50:].inputs
            >>> low, high = model.interval(u, coverage=0.9)
            >>> low.shape, bool((low <= high).all())
            ((10, 17), True)
        """
        batch = prediction.gather(self, inputs, sensors, mesh=mesh)
        found = prediction.predict(self, batch, points, extrapolate)
        low, high = bars.interval(self, found, coverage, simultaneous)
        return prediction.shaped(self, found, low), prediction.shaped(self, found, high)

    def rollout(
        self,
        history: Any,
        steps: int,
        inputs: Any = None,
        coverage: float = 0.95,
        *,
        every: int = 1,
        extrapolate: bool = False,
    ) -> rollout.Rollout:
        """Step a model of `Trajectories` forward in time, with error bars that grow.

        Args:
            history: The frames so far as (n, frames, *space), or a dict of such by name. The model
                reads the last `details["past_frames"]` of them.
            steps: The number of frames to predict.
            inputs: The other inputs by name. Those in time cover the history and then the steps.
            coverage: The share of the true values that the bars are to cover at each step.
            every: Keep only each so-manyth frame.
            extrapolate: Start from values far outside the training range, and give no warning.

        Returns:
            A `Rollout`, whose `values`, `low` and `high` are (n, steps, *space), or dicts of such.

        Raises:
            BranchworkError: The history does not suit the model, or a state blows up.

        Example:
            >>> import numpy as np
            >>> import branchwork as bw
            >>> t, x = np.arange(21)[:, None] / 50, np.arange(32) / 32
            >>> runs = np.array([np.sin(2 * np.pi * (x - t + k / 5)) for k in range(5)])
            >>> model = bw.fit(bw.Trajectories(runs, t[:, 0], x), branch="linear")
            >>> model.rollout(runs[:2, :1], 100).values.shape
            (2, 100, 32)
        """
        (whole,) = rollout.pieces(self, history, steps, inputs, coverage, every, extrapolate)
        return whole

    @property
    def equation(self) -> str | None:
        """The equation that the recurrent branch found, if held-out runs bear it out, or None."""
        return self.details.get("equation")

    def unfamiliar(self, inputs: Any, sensors: Any = None, mesh: Any = None) -> Any:
        """Return (n,) flags for the samples that are unlike the training inputs, or inadmissible.

        Args:
            inputs: As for `predict`.
            sensors: As for `predict`.
            mesh: As for `predict`. An unfamiliar shape is flagged too.

        Example:
            >>> import branchwork as bw
            >>> data = bw.generate("advection-1d", 60, points=17, tol=1e-3)
            >>> model, u = bw.fit(data[:50], branch="linear"), data[50:].inputs
            >>> model.unfamiliar(5 * u[:2])
            array([ True,  True])
        """
        batch = prediction.gather(self, inputs, sensors, mesh=mesh)
        return guards.unfamiliar(self.guarded, batch.values, self.experience)

    def residual(self, inputs: Any, problem: Any = None, sensors: Any = None) -> Any:
        """Return (n,) estimates of the relative L2 error, from the equation alone.

        The residual of each prediction is divided by the separable part of the equation, which
        gives it the size of the error. No reference solution is needed.

        Args:
            inputs: As for `predict`.
            problem: The equation, which is needed if the model's data did not record one.
            sensors: As for `predict`.

        Example:
            >>> import branchwork as bw
            >>> data = bw.generate("advection-1d", 60, points=17, tol=1e-3)
            >>> model, u = bw.fit(data[:50], branch="linear"), data[50:].inputs
            >>> model.residual(u).shape
            (10,)
        """
        from branchwork.model.equations.checking import residuals

        self._refuse_own_meshes("There is no residual", "Use evaluate() or interval()")
        return residuals(self, prediction.gather(self, inputs, sensors), problem)

    def invert(
        self,
        name: str,
        observed: Any,
        points: Any = None,
        known: Any = None,
        noise: Any = None,
        sensors: Any = None,
        mesh: Any = None,
    ) -> "Recovery":
        """Recover one input from measured outputs, with its uncertainty.

        The result is the most probable input under a Gaussian prior with the training inputs' mean
        and covariance. The model's own error counts beside the noise.

        Args:
            name: The input to recover.
            observed: The measurements, shaped like the result of `predict`, with NaN or no entry
                for what was not measured.
            points: Where they were taken. By default these are the model's own points.
            known: The other inputs, by name.
            noise: The measurements' standard deviation. Left out, it is estimated from them.
            sensors: Where the known inputs were read, if not at the model's own sensors.
            mesh: The sample's `Mesh`, for a model that takes one with each sample.

        Returns:
            A `Recovery`, whose `mean` and `std` have the input's shape.

        Example:
            >>> import branchwork as bw
            >>> data = bw.generate("advection-1d", 60, points=17, tol=1e-3)
            >>> model, u = bw.fit(data[:50], branch="linear"), data[50:].inputs
            >>> found = model.invert("velocity", data.outputs[0], noise=1e-3)
            >>> found.mean.shape == found.std.shape == u[0].shape
            True
        """
        from branchwork.model.inverse.inversion import invert

        return invert(
            on_mesh(self, mesh, "Inversion"), name, observed, points, known, noise, sensors
        )

    def draw(self, n: int, seed: int = 0) -> Any:
        """Return n random inputs like the training inputs, in the form that `predict` takes.

        They keep the runs' ranges, distributions and correlations, with whole numbers, categories,
        signs, phases and masks. A built model gives smooth admissible inputs. Where each run had
        its own mesh, only parameters can be drawn.

        Args:
            n: The number of samples.
            seed: Seed of the random numbers.

        Example:
            >>> import branchwork as bw
            >>> model = bw.build("poisson-1d", m=16)
            >>> model.draw(100).shape, bool(model.unfamiliar(model.draw(100)).any())
            ((100, 16), False)
        """
        from branchwork.model.planning.drawing import draw

        return draw(self, n, seed)

    def suggest(self, candidates: Any, count: int, sensors: Any = None, mesh: Any = None) -> Any:
        """Return the indices of the candidates whose runs would lower the error most.

        The candidates also stand for the inputs on which the model is to be accurate. The choice
        is spread out, denser where the operator is hard, and has the most useful run first. It
        holds no duplicate and no training run.

        Args:
            candidates: Inputs as for `predict`, such as those from `draw`.
            count: The number of runs to choose, up to 1,000.
            sensors: As for `predict`.
            mesh: As for `predict`. A list of meshes gives each candidate its shape.

        Raises:
            BranchworkError: Too few candidates are new, or the model was not fitted to a Dataset.

        Example:
            >>> import branchwork as bw
            >>> data = bw.generate("advection-1d", 60, points=17, tol=1e-3)
            >>> model = bw.fit(data[:20], branch="linear")
            >>> model.suggest(data[20:].inputs, 5).shape
            (5,)
        """
        from branchwork.model.planning.suggestion import suggest

        return suggest(self, candidates, count, sensors, mesh)

    def __call__(self, inputs: Any, points: Any = None, mesh: Any = None) -> Any:
        """Evaluate one sample as a JAX function, for `jit`, `vmap` and `grad`.

        The call has no guards, uses true arithmetic, and keeps the precision of its arguments.

        Args:
            inputs: One sample's readings, or a dict of them by name.
            points: An array (q, d) or a tuple of axis vectors. By default they are the model's own.
            mesh: The sample's `Mesh`, for a model that takes one. It is a constant.

        Example:
            >>> import branchwork as bw
            >>> data = bw.generate("advection-1d", 60, points=17, tol=1e-3)
            >>> model, u = bw.fit(data[:50], branch="linear"), data[50:].inputs
            >>> import jax
            >>> jax.grad(lambda velocity: model(velocity, 0.5))(u[0]).shape == u[0].shape
            True
        """
        from branchwork.model.tracing import traced

        return traced(on_mesh(self, mesh, "A call"), inputs, points)

    def to_xarray(self, predicted: Any, points: Any = None) -> Any:
        """Return a prediction as an `xarray.Dataset`, with the names and units of the data.

        Args:
            predicted: What `predict` returned.
            points: The points that it was given.

        Example:
            >>> import branchwork as bw
            >>> data = bw.generate("advection-1d", 60, points=17, tol=1e-3)
            >>> model, u = bw.fit(data[:50], branch="linear"), data[50:].inputs
            >>> sorted(model.to_xarray(model.predict(u)).sizes.values())
            [10, 17]
        """
        if points is None:
            self._refuse_own_meshes("The outputs share no points", "Give `points` to both calls")
        where = self.points if points is None else as_points(points, self.domain.dimension)
        return results.predictions(predicted, self.outputs, where, self.legend)

    def save(self, path: PathLike) -> None:
        """Write the whole model to one file, which `load` opens.

        Args:
            path: The file, by custom `name.bw`. It replaces an older one only once it is whole.

        Example:
            >>> import branchwork as bw
            >>> data = bw.generate("advection-1d", 60, points=17, tol=1e-3)
            >>> model, u = bw.fit(data[:50], branch="linear"), data[50:].inputs
            >>> model.save("advection.bw")
        """
        storage.write(path, self)

    def export(self, path: PathLike, mesh: Any = None) -> dict[str, Any]:
        """Write the networks as an ONNX file, which is checked against ONNX Runtime.

        The file takes each of the model's inputs and then "points". It has no guards or error bars.

        Args:
            path: The file to write.
            mesh: For a model that takes a `Mesh` with each sample, the one that the file is for.

        Returns:
            The shapes of the file's "inputs" and "outputs", and the "difference" from `predict`.

        Example:
            >>> import branchwork as bw
            >>> data = bw.generate("advection-1d", 60, points=17, tol=1e-3)
            >>> model, u = bw.fit(data[:50], branch="linear"), data[50:].inputs
            >>> list(model.export("advection.onnx")["inputs"])
            ['velocity', 'points']
        """
        try:
            from branchwork.model.export import export
        except ModuleNotFoundError as error:
            raise BranchworkError(
                f"Exporting needs {error.name}. Install it with: pip install 'branchwork[onnx]'"
            ) from None
        fixed = on_mesh(self, mesh, "An ONNX file")
        return export(fixed, path, fixed.summary())

    def summary(self) -> dict[str, Any]:
        """Return the model's inputs, outputs, sizes and budget as plain values, fit for JSON.

        Example:
            >>> import branchwork as bw
            >>> data = bw.generate("advection-1d", 60, points=17, tol=1e-3)
            >>> model, u = bw.fit(data[:50], branch="linear"), data[50:].inputs
            >>> model.summary()["kind"]
            'fitted'
        """
        trained = {name: x.statistics for name, x in self.inputs.items() if x.statistics}
        return {
            "kind": "built" if self.built else "fitted",
            "method": self.method,
            "inputs": {name: list(spec.shape) for name, spec in self.inputs.items()},
            "outputs": {name: [*self.grid, *shape] for name, shape in self.outputs.items()},
            "domain": np.c_[self.domain.low, self.domain.high].tolist(),
            **{name: getattr(self, name) for name in ("m", "p", "size", "width", "depth")},
            "units": self.units,
            "categories": {name: list(labels) for name, labels in self.legend.categories.items()},
            "details": self.details,
            "training_ranges": {name: [x.low, x.high] for name, x in trained.items()},
            "calibration_samples": len(self.calibration.worst) if self.calibration else None,
            "budget": self.budget.summary(),
            "problem": self.problem,
        }

    def _refuse_own_meshes(self, reason: str, remedy: str) -> None:
        if self.meshing and self.meshing.own:
            raise BranchworkError(f"{reason}, as each sample has a mesh of its own. {remedy}.")

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles hold what the file holds, and no compiled programs."""
        return storage.unpacked, (type(self), *storage.packed(self))

    def __repr__(self) -> str:
        return (
            f"<DeepONet {self.method}: m={self.m}, p={self.p}, "
            f"{self.budget.kind} error {self.budget.total:.2g} ({self.budget.norm})>"
        )


def load(path: PathLike) -> DeepONet:
    """Open a model file of any format version so far. This runs no code from the file.

    Args:
        path: A file that `DeepONet.save` wrote.

    Raises:
        BranchworkError: The file is missing, is damaged, or is of a newer format.

    Example:
        >>> import branchwork as bw
        >>> bw.build("poisson-1d", m=16).save("poisson.bw")
        >>> bw.load("poisson.bw").m
        16
    """
    return storage.read(path, DeepONet)
