"""Lesson 8. Latent edges: the ELBO, and a gradient through a random choice.

Nobody tells LoCS who is pushing whom. Each edge has a hidden type z, with a prior p(z), and the
decoder says how likely the motion x is under each type, p(x | z). We would like to raise

    log p(x) = log Σ_z p(z) p(x | z)

but with E edges of K types that sum has K^E terms. So an encoder guesses a distribution q(z), and
we raise a bound in its place. Put p(x) = p(z) p(x | z) / p(z | x) inside a mean over q:

    log p(x) = E_q[log p(x | z)] - KL(q ‖ prior)  +  KL(q ‖ p(z | x))
               └──────────── the ELBO ──────────┘    └ never negative ┘

The bound is tight when q is the true posterior. Here there is one edge, so that we can compute
everything exactly and see how good the short cuts are. The library's version is
layers/categorical.py, and locs/loss.py puts it together.
"""

import matplotlib.pyplot as plt
import numpy as np

from tmnlite import check, layers

np.set_printoptions(precision=3, suppress=True)
rng = np.random.default_rng(0)

# Type 0 does nothing, type 1 repels and type 2 attracts. x is the push that we saw, with noise.
# As in the library, types run along the first axis, and edges or samples along the second.
PUSH, NOISE, X = np.array([0.0, 1, -1]), 0.5, 0.8
PRIOR_LOGITS = np.log([[0.8], [0.1], [0.1]])


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=0))
    return weights / weights.sum(axis=0)


def softmax_backward(dz, z):
    return z * (dz - np.sum(z * dz, axis=0))  # derived in lesson 5


def nll(z):
    """-log p(x | z) and its gradient, for one-hot columns z or for blends of them."""
    error = PUSH @ z - X
    value = error**2 / (2 * NOISE**2) + np.log(2 * np.pi * NOISE**2) / 2
    return value, np.outer(PUSH, error) / NOISE**2


# %% The KL term
#
#     KL(q ‖ p) = Σ q log(q / p)
#
# Its slope in q is log(q / p) + 1, and its slope in p is -q / p. Put each through the softmax's
# backward pass, using Σ q = 1:
#
#     dq_logits = q (log(q / p) - KL)           dp_logits = p - q
#
# LoCS learns its prior too, from the past alone. The second gradient is how: p is pulled towards q.


def kl(q_logits, p_logits):
    """The value, and both gradients."""
    q, p = softmax(q_logits), softmax(p_logits)
    value = np.sum(q * np.log(q / p))
    return value, q * (np.log(q / p) - value), p - q


# %% The bound

NLL = nll(np.eye(3))[0][:, None]  # of each type
joint = softmax(PRIOR_LOGITS) * np.exp(-NLL)
evidence, posterior = np.log(joint.sum()), joint / joint.sum()


def elbo(logits):
    return -np.sum(softmax(logits) * NLL) - kl(logits, PRIOR_LOGITS)[0]


print(f"{'q':34}{'ELBO':>7} + {'gap':>5} = log p(x)")
for name, logits in [("prior", PRIOR_LOGITS), ("even", 0 * NLL), ("posterior", np.log(posterior))]:
    bound, gap = elbo(logits), abs(kl(logits, np.log(posterior))[0])
    print(f"{name:11}{softmax(logits).ravel()!s:23}{bound:7.3f} + {gap:5.3f} = {bound + gap:.3f}")
    assert np.isclose(bound + gap, evidence)

# %% A sample that has a gradient
#
# With many edges the mean over q cannot be summed either, so we sample. Add Gumbel noise,
# g = -log(-log(uniform)), to the logits, and the largest is an exact draw from their softmax.


def gumbel(samples):
    return -np.log(-np.log(rng.random((3, samples))))


logits = np.array([[0.5], [0.0], [-0.5]])
drawn = np.bincount((logits + gumbel(100_000)).argmax(axis=0)) / 100_000
print(f"\nsoftmax {softmax(logits).ravel()}, and how often each was the largest {drawn}")
assert abs(drawn - softmax(logits).ravel()).max() < 0.01

# The randomness now lies in g, which has no weights. But "the largest" has a slope of zero. So
# soften it with a temperature τ, and the chain rule does the rest:
#
#     z = softmax((logits + g) / τ)        dlogits = z (dz - Σ z dz) / τ


def sampled(logits, noise, tau):
    """Each sample's nll, and its gradient for the logits."""
    z = softmax((logits + noise) / tau)
    value, dz = nll(z)
    return value, softmax_backward(dz, z) / tau


noise, prior_logits = gumbel(1), PRIOR_LOGITS.copy()  # a check must hold the noise still
_, dlogits, dprior = kl(logits, prior_logits)
dlogits += sampled(logits, noise, 0.5)[1]
check.gradients(
    lambda: sampled(logits, noise, 0.5)[0][0] + kl(logits, prior_logits)[0],
    {"logits": (logits, dlogits), "prior": (prior_logits, dprior)},
)

sample, divergence = layers.Softmax(temperature=0.5), layers.KL()
z, z_cache = sample.forward(logits + noise)
their_kl, kl_cache = divergence.forward(logits, prior_logits)
their_dlogits, their_dprior = divergence.backward(1.0, kl_cache)
np.testing.assert_allclose(their_kl, kl(logits, prior_logits)[0])
np.testing.assert_allclose(their_dlogits + sample.backward(nll(z)[1], z_cache), dlogits)
np.testing.assert_allclose(their_dprior, dprior)
print("Values and gradients agree with finite differences, and with the library's.")

# %% What the temperature costs
#
# That is the exact gradient of a softened problem. Against the true gradient of E_q[nll] it has a
# bias, which shrinks with τ, and a scatter from sample to sample, which grows.

true = softmax_backward(NLL, softmax(logits)).ravel()
taus, noise, bias, scatter = [0.05, 0.1, 0.2, 0.5, 1, 2], gumbel(200_000), [], []
print(f"\n{'τ':>5}  {'mean gradient':24}{'bias':>5}{'scatter':>9}\n{'true':>5}  {true}")
for tau in taus:
    gradients = sampled(logits, noise, tau)[1]
    bias.append(np.linalg.norm(gradients.mean(axis=1) - true))
    scatter.append(np.linalg.norm(gradients.std(axis=1)))
    print(f"{tau:5}  {gradients.mean(axis=1)!s:24}{bias[-1]:5.2f}{scatter[-1]:9.2f}")
assert bias == sorted(bias) and scatter == sorted(scatter, reverse=True)

# %% Inferring the edge
#
# Descend nll + KL with 32 samples a step, at the paper's τ = 0.5. q comes near the posterior but
# not onto it: the decoder is fed blends of types, which no real edge has.

logits, path = np.zeros((3, 1)), []
for _ in range(300):
    path.append(softmax(logits).ravel())
    dlogits = sampled(logits, gumbel(32), 0.5)[1].mean(axis=1, keepdims=True)
    logits -= 0.1 * (dlogits + kl(logits, PRIOR_LOGITS)[1])
print(f"\nlearnt q {path[-1]}, true posterior {posterior.ravel()}")
print(f"its ELBO {elbo(logits):.3f}, against log p(x) = {evidence:.3f}")
assert evidence - 0.1 < elbo(logits) <= evidence

plt.style.use("tableau-colorblind10")
figure, (blends, costs, learning) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
for tau, dashes in [(0.1, "-"), (0.5, "--"), (2, ":")]:
    pushes = PUSH @ softmax((np.array([[0.5], [0], [-0.5]]) + noise) / tau)
    blends.hist(pushes, 41, density=True, histtype="step", linestyle=dashes, label=f"τ = {tau}")
blends.set(xlabel="the push that a sample stands for", ylabel="density", title="soft samples")
costs.loglog(taus, bias, "o-", label="bias")
costs.loglog(taus, scatter, "s--", label="scatter of one sample")
costs.set(xlabel="temperature τ", title="the error of the gradient")
for kind, name in enumerate(["no edge", "repels", "attracts"]):
    learning.plot(np.array(path)[:, kind], color=f"C{kind}", label=name)
    learning.axhline(posterior[kind, 0], color=f"C{kind}", linestyle=":")
learning.set(xlabel="gradient steps", ylabel="q", title="learning q; the posterior is dotted")
blends.set_xticks(PUSH)
blends.legend()
costs.legend()
learning.legend(loc=(0.6, 0.55))
figure.savefig("08_latent_edges.png")

# Try: raise NOISE to 3. q falls back to the prior, whatever was seen. A decoder that is still poor
# has the same effect, and then never learns to use its edges. This is posterior collapse.
