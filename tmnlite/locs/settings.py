"""LoCS's settings, and the paper's as presets."""

from dataclasses import dataclass
from typing import Any

from tmnlite.errors import InputError
from tmnlite.settings import TrainingSettings, setting

MOST_WEIGHTS = 10**8


@dataclass(frozen=True)
class LoCSSettings(TrainingSettings):
    # Geometry
    frame: str = setting(
        "free", "how an agent's axes are chosen", "free", "upright", "world", "published"
    )
    features: str = setting("continuous", "how a neighbour is described", "continuous", "published")
    softness: float = setting(0.1, "the speed below which a frame is slow to turn", 1e-3, 100)
    normalise: str = setting("typical", "the speed that counts as 1", "typical", "fastest", "none")
    coast: bool = setting(True, "learn the departure from constant velocity, not the whole move")
    place: bool = setting(False, "add absolute position, and so give up the symmetry")

    # Graph
    graph: str = setting(
        "auto", "which agents are joined by edges", "auto", "nearest", "radius", "complete", "given"
    )
    neighbours: int = setting(4, "how many send to each agent, with graph=nearest", 1, 10_000)
    radius: float = setting(0.0, "how far an edge reaches, with graph=radius", 0, 1e30)

    # Network
    hidden: int = setting(32, "the width of embeddings, messages and the decoder", 1, 2048)
    filter: str = setting("anisotropic", "the encoder's first layer", "anisotropic", "isotropic")
    filter_hidden: int = setting(8, "the width of the filter's hidden layer", 1, 2048)
    edge_hidden: int = setting(16, "the width of the edge LSTMs", 1, 2048)
    head_hidden: int = setting(16, "the width of the prior's and the posterior's heads", 1, 2048)
    edge_types: int = setting(2, "kinds of edge, counting type 0", 2, 32)
    skip_first: bool = setting(True, "edges of type 0 send nothing")
    decoder: str = setting("gru", "what the decoder remembers", "gru", "markov", "recurrent")

    # Loss
    likelihood: str = setting("laplace", "the law of one step's error", "laplace", "gaussian")
    sharpness: float = setting(1.0, "the Laplace likelihood's weight against the KL terms", 0, 1e6)
    variance: float = setting(5e-5, "the Gaussian likelihood's σ²", 1e-12, 1e6)
    temperature: float = setting(0.5, "the Gumbel-softmax's τ", 0.01, 100)
    no_edge_prior: float = setting(
        0.9, "the fixed prior on type 0; 0 for no fixed prior", 0, 0.9999
    )
    sparsity: str = setting("edge", "what is held to the fixed prior", "edge", "scene")
    rollout_weight: float = setting(0.6, "the weight of whole forecasts' error; 0 for none", 0, 1e6)
    rollout_loss: str = setting("distance", "how that error is measured", "distance", "square")
    velocity_weight: float = setting(0.0, "the weight of their velocities' error", 0, 1e6)
    elbo_agents: int = setting(48, "the ELBO's part of each batch, in agents; 0 for all", 0, 10**9)
    forgetful: float = setting(0.8, "the share of those agents denied their own past", 0, 1)

    # Training
    batch: int = setting(16, "scenes in each gradient step", 1, 65_536)
    learning_rate: float = setting(0.01, "the learning rate at its highest", 0, 1e30)
    weight_decay: float = setting(0.05, "each step shrinks weights by this times the rate", 0, 100)
    crowd: int = setting(12, "the most agents in a training scene; 0 for no limit", 0, 10**6)
    mirror: bool = setting(False, "train on mirror images too")
    stretch: float = setting(1.0, "train on scenes up to this many times larger or smaller", 1, 100)
    jitter: float = setting(0.0, "the most noise added to observed positions in training", 0, 100)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.graph == "radius" and not self.radius:
            raise InputError("graph=radius needs a radius too, in the data's units: set radius=2")
        if self.radius and self.graph not in ("auto", "radius"):
            raise InputError(
                f"graph={self.graph} takes no radius; set graph=radius or leave it out"
            )
        weights = self.hidden * (20 * self.filter_hidden + 6 * self.edge_types * self.hidden)
        if weights > MOST_WEIGHTS:
            raise InputError(
                f"the network would have over {MOST_WEIGHTS:,} weights; lower hidden, "
                "filter_hidden or edge_types"
            )


PAPER: dict[str, Any] = {
    "frame": "published",
    "features": "published",
    "normalise": "fastest",
    "coast": False,
    "graph": "complete",
    "hidden": 256,
    "filter_hidden": 256,
    "edge_hidden": 64,
    "head_hidden": 128,
    "decoder": "markov",
    "likelihood": "gaussian",
    "sparsity": "scene",
    "rollout_weight": 0.0,
    "elbo_agents": 0,
    "forgetful": 0.0,
    "crowd": 0,
    "learning_rate": 5e-4,
    "schedule": "constant",
    "weight_decay": 0.0,
    "clip": 0.0,
    "average": 0.0,
}
PAPER_RECURRENT = PAPER | {
    "decoder": "recurrent",
    "edge_types": 4,
    "no_edge_prior": 0.0,
    "batch": 8,
}

ALWAYS_LINKED: dict[str, Any] = {"skip_first": False, "forgetful": 0.0, "hidden": 48}

PRESETS: dict[str, dict[str, Any]] = {
    # For use where the training data was not recorded: people's pace and the tracker will differ.
    "new-site": {"mirror": True, "stretch": 1.5, "jitter": 0.7},
    # For one site, such as a junction, where it matters where an agent is and which way it faces.
    "fixed-site": {"place": True, "frame": "world"},
    # Every pair pushes or pulls, so the types say which, and not whether. A close encounter
    # can end in any direction, and a loss on the velocity makes the forecast hedge.
    "forces": ALWAYS_LINKED | {"no_edge_prior": 0.5, "velocity_weight": 1.0, "learning_rate": 5e-3},
    # Joints, with z up. Slow frames follow the walk, and not each foot's swing. A body is many
    # agents, so a few make a batch.
    "body": ALWAYS_LINKED
    | {
        "no_edge_prior": 0.0,
        "frame": "upright",
        "softness": 1.0,
        "batch": 3,
        "learning_rate": 4e-3,
    },
    "paper-particles": PAPER | {"batch": 16, "epochs": 200},
    "paper-charged": PAPER
    | {"skip_first": False, "no_edge_prior": 0.5, "batch": 128, "epochs": 200},
    "paper-motion": PAPER_RECURRENT | {"epochs": 600},
    "paper-traffic": PAPER_RECURRENT | {"epochs": 400},
}
