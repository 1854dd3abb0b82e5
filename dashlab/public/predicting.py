"""`dashlab.predict`."""

from dashlab.engine.prediction.block import Prediction
from dashlab.public.paths import PathLike, absolute
from dashlab.public.result import Result
from dashlab.records.errors import InputError
from dashlab.records.specs import DEFAULT_TARGET


def predict(path: PathLike | None = None, *, target: str = DEFAULT_TARGET, gpus: int = 1) -> "PredictedBlock":
    """Runs a `with` block on a virtual GPU, which needs no real one. With a path, it saves the run there.

    `target` names the card. With several `gpus`, the block runs as the first rank of that many. Values on the GPU are
    made up, so the files that the block writes are discarded. Afterwards torch is as it was, and so are the models
    that existed before.

        with dashlab.predict(target="h100") as run:
            model = Model().cuda()
            model(torch.zeros(8, 2048, device="cuda")).sum().backward()
        print(run.result)
    """
    return PredictedBlock(None if path is None else absolute(path), target, gpus)


class PredictedBlock(Prediction):
    _result: Result | None = None

    @property
    def result(self) -> Result:
        """It is there once the block has ended, also if that raised."""
        if not self._run:
            raise InputError("The result is ready when the with block has ended.")
        if not (self._result and self._result._analysed.run is self._run):
            self._result = Result(self._run)
        return self._result
