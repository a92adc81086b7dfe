"""Windows in, scores out."""

from tmnlite.evaluation.comparison import Comparison, compare
from tmnlite.evaluation.scores import Scores
from tmnlite.evaluation.scoring import evaluate

__all__ = ["Comparison", "Scores", "compare", "evaluate"]
