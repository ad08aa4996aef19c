"""Wrote proofs/ at commit 14aa956, where a proof's weights were known by their position."""

import pickle
from pathlib import Path

import jax

import jaxconvex as jc

FOLDER, KEY = Path(__file__).parent / "proofs", jax.random.key(0)
LAST = {"output": "last"}

CASES = {
    "descent": (jc.gd(0.5, **LAST), jc.ProblemClass(B=3.0, beta=2.0, mu=0.1)),
    "draws": (jc.sgd(batch=2), jc.ProblemClass(B=2.0, rho=3.0, sigma=1.0, constrained=True)),
    "penalty": (jc.fista(), jc.ProblemClass(B=1.0, beta=2.0, penalty=True)),
    "kinks and penalty": (jc.gd(**LAST), jc.ProblemClass(B=1.0, rho=2.0, penalty=True)),
    "on the domain": (
        jc.gd(0.5, **LAST),
        jc.ProblemClass(B=1.0, beta=1.0, mu=0.2, constrained=True, everywhere=False),
    ),
}

if __name__ == "__main__":
    results = {
        name: jc.worst_case(method, family, steps=2, key=KEY)
        for name, (method, family) in CASES.items()
    }
    results["tie"] = jc.verify(jc.bounds.ogm, steps=8, key=KEY)
    for name, result in results.items():
        jc.save(FOLDER / f"{name.replace(' ', '_')}.json", result)
    del results["tie"]
    for result in results.values():
        result.problem  # noqa: B018  A pickle holds whatever has been cached.
    (FOLDER / "all.pickle").write_bytes(pickle.dumps(results))
