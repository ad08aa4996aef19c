"""Tune SGD's step size by gradient descent on the held-out risk of a whole run."""

import jax
import jax.numpy as jnp
import optax

import jaxconvex as jc


def main(steps: int = 1000, rounds: int = 60) -> tuple[float, float]:
    key = jax.random.key(0)
    x, y = jc.datasets.noisy(key, 1000, 10, 0.1)
    train = jc.linear_problem(jc.losses.logistic, x[:500], y[:500])
    held_out = train.with_data((x[500:], y[500:]))

    @jax.jit
    @jax.value_and_grad
    def risk(log_step: jax.Array) -> jax.Array:
        return held_out.risk(jc.learn(train, jc.sgd(jnp.exp(log_step)), steps=steps, key=key).w)

    adam, log_step, risks = optax.adam(0.2), jnp.log(jnp.float32(0.01)), []
    state = adam.init(log_step)
    for number in range(rounds):
        value, slope = risk(log_step)
        risks.append(float(value))
        if number % 10 == 0:
            print(f"step size {jnp.exp(log_step):.4f}: held-out risk {value:.4f}")
        update, state = adam.update(slope, state)
        log_step += update
    return risks[0], risks[-1]


if __name__ == "__main__":
    main()
