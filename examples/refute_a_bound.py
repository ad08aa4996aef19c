"""State a bound of your own, and have it refuted: does subgradient descent converge like 1 / T?"""

import jax

import jaxconvex as jc


def main(steps: int = 100) -> tuple[jc.Report, jc.Report]:
    hope = jc.Bound(
        "B rho / T",
        value=lambda c, T: c.B * c.rho / T,
        method=jc.gd(),
        hypotheses=[jc.hypotheses.bounded, jc.hypotheses.convex, jc.hypotheses.lipschitz],
        kind="always",
    )
    problem, key = jc.instances.max_of_coordinates(steps), jax.random.key(0)
    ours = jc.verify(hope, problem, steps=steps, key=key)
    classical = jc.verify(jc.bounds.gd_lipschitz, problem, steps=steps, key=key)
    print(ours, classical, sep="\n\n")
    return ours, classical


if __name__ == "__main__":
    main()
