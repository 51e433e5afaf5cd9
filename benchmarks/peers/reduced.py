"""The peers that are solved for, and not trained. They need far less than their time allowance."""

import warnings

import numpy as np


class PodRegression:
    """EZyRB's POD, with radial basis functions or a Gaussian process from the parameters."""

    packages = ("ezyrb",)
    MODES = 100

    @staticmethod
    def settings(_):
        return [{"by": "thin_plate_spline"}, {"by": "quintic"}, {"by": "gaussian_process"}]

    def __init__(self, train, setting):
        import ezyrb
        from sklearn.gaussian_process import kernels

        parameters, outputs = train["vector"], train["y"].reshape(len(train["y"]), -1)
        self.centre, self.spread = outputs.mean(axis=0), np.linalg.norm(outputs.std(axis=0))
        if setting["by"] == "gaussian_process":
            lengths = kernels.RBF(np.full(parameters.shape[1], 2.0), (0.1, 1e3))
            kernel = 1.0 * lengths + kernels.WhiteKernel(1e-6, (1e-12, 1))
            regression = ezyrb.GPR(kernel, normalizer=False, optimization_restart=2)
        else:
            regression = ezyrb.RBF(setting["by"])
        known = ezyrb.Database(parameters, (outputs - self.centre) / self.spread)
        self.model = ezyrb.ReducedOrderModel(known, ezyrb.POD(rank=self.MODES), regression)
        np.random.seed(0)  # noqa: NPY002  The restarts draw from NumPy's global generator.
        with warnings.catch_warnings(action="ignore"):
            self.model.fit()

    def predict(self, runs):
        found = self.model.predict(runs["vector"])
        return (found * self.spread + self.centre).reshape(runs["y"].shape)


class PodStep:
    """An affine step between the POD coefficients of successive frames, by least squares."""

    packages = ("numpy",)

    @staticmethod
    def settings(_):
        return [{"modes": modes} for modes in (10, 20, 40, 80, 160)]

    def __init__(self, train, setting):
        states = train["y"].reshape(*train["y"].shape[:2], -1)
        self.centre = states.mean(axis=(0, 1))
        modes = np.linalg.svd(np.vstack(states - self.centre), full_matrices=False)[2]
        self.modes = modes[: setting["modes"]]
        scores = self.scores(states)
        self.step = np.linalg.lstsq(np.vstack(scores[:, :-1]), np.vstack(scores[:, 1:]))[0]

    def scores(self, states):
        """Return the coefficients of (..., q) states, followed by a one."""
        return np.insert((states - self.centre) @ self.modes.T, len(self.modes), 1, axis=-1)

    def predict(self, runs):
        first = runs["scoring"][0]
        found = [self.scores(runs["y"][:, first].reshape(len(runs["y"]), -1))]
        for _ in range(first + 1, runs["y"].shape[1]):
            found.append(found[-1] @ self.step)
        states = np.stack(found[1:], axis=1)[..., :-1] @ self.modes + self.centre
        return states.reshape(runs["y"][:, first + 1 :].shape)


REDUCED = {"POD-regression": PodRegression, "POD-step": PodStep}
