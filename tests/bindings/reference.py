"""The operators in plain float64 NumPy, one sequence at a time. It shares no code with unspool."""

import numpy as np

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}


def dropout_factors(shape, probability, seed):
    """The documented mask: SplitMix64 at each row-major position."""
    if probability == 0:
        return np.ones(shape)

    def scramble(z):
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return z ^ (z >> np.uint64(31))

    steps = np.arange(1, np.prod(shape, dtype=int) + 1, dtype=np.uint64)
    bits = scramble(scramble(np.array([seed], np.uint64)) + steps * np.uint64(0x9E3779B97F4A7C15))
    kept = (bits >> np.uint64(32)) >= int(probability * 2**32)
    return kept.reshape(shape) / (1 - probability) if probability < 1 else np.zeros(shape)


def sigmoid(x):
    return 0.5 * (1 + np.tanh(x / 2))


def cell_step(cell, a, b, h, c):
    """From the input's and the state's products: h, c, and the step's backward function."""
    if cell == "lstm":
        i, f, g, o = np.split(a + b, 4)
        i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
        new_c = f * c + i * g
        squashed = np.tanh(new_c)

        def back(dh, dc):
            dc = dc + dh * o * (1 - squashed**2)
            parts = dc * g * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - g**2)
            d = np.concatenate([*parts, dh * squashed * o * (1 - o)])
            return d, d, 0, dc * f

        return o * squashed, new_c, back
    if cell == "gru":
        (ar, az, an), (br, bz, bn) = np.split(a, 3), np.split(b, 3)
        r, z = sigmoid(ar + br), sigmoid(az + bz)
        n = np.tanh(an + r * bn)

        def back(dh, dc):
            dn = dh * (1 - z) * (1 - n**2)
            shared = dn * bn * r * (1 - r), dh * (h - n) * z * (1 - z)
            return np.concatenate([*shared, dn]), np.concatenate([*shared, dn * r]), dh * z, dc

        return (1 - z) * n + z * h, c, back
    out = np.tanh(a + b) if cell == "tanh" else np.maximum(a + b, 0)
    slope = 1 - out**2 if cell == "tanh" else out > 0
    return out, c, lambda dh, dc: (dh * slope, dh * slope, 0, dc)


def sweep(cell, weights, suffix, xs, h, c):
    """One sequence through one layer in one direction."""
    w_ih, w_hh, w_hr = (weights.get(f"weight_{name}{suffix}") for name in ("ih", "hh", "hr"))
    b_ih, b_hh = (weights.get(f"bias_{name}{suffix}", 0) for name in ("ih", "hh"))
    ys, trail = np.zeros((len(xs), len(h))), []
    for t, x in enumerate(xs):
        out, c, back = cell_step(cell, w_ih @ x + b_ih, w_hh @ h + b_hh, h, c)
        trail.append((t, h, out, back))
        ys[t] = h = out if w_hr is None else w_hr @ out

    def backward(dys, dh, dc, sums):
        def add(name, gradient):
            if name + suffix in sums:
                sums[name + suffix] += gradient

        das, dbs = np.zeros((2, len(xs), len(w_ih)))
        befores = np.zeros_like(ys)
        for t, before, out, back in reversed(trail):
            dh = dh + dys[t]
            if w_hr is not None:
                add("weight_hr", np.outer(dh, out))
                dh = dh @ w_hr
            das[t], dbs[t], direct, dc = back(dh, dc)
            befores[t], dh = before, dbs[t] @ w_hh + direct
        add("weight_ih", das.T @ xs)
        add("weight_hh", dbs.T @ befores)
        add("bias_ih", das.sum(0))
        add("bias_hh", dbs.sum(0))
        return das @ w_ih, dh, dc

    return ys, h, c, backward


def episodes(length, resets, reverse):
    """For each: its steps in the order visited, and whether it takes the initial state and gives
    the final one."""
    parts = np.split(np.arange(length), np.flatnonzero(resets[:length]))
    if reverse:
        parts = [part[::-1] for part in reversed(parts) if len(part) or not length]
    return [(part, i == 0, i == len(parts) - 1) for i, part in enumerate(parts)]


def recurrent(cell, x, weights, h0, c0, lengths=None, dropout=0.0, seed=0, resets=None):
    """Time-major. Returns {y, h, c}, and a function from their gradients to the inputs'."""
    steps, batch, _ = x.shape
    lengths = [steps] * batch if lengths is None else lengths
    resets = np.zeros((steps, batch), bool) if resets is None else resets
    directions = 2 if "weight_ih_l0_reverse" in weights else 1
    layers, size = len(h0) // directions, h0.shape[2]
    factors = dropout_factors((layers, steps, batch, directions * size), dropout, seed)
    factors[-1] = 1
    h, c, trail = h0.copy(), c0.copy(), []
    for layer in range(layers):
        y, sweeps = np.zeros((steps, batch, directions * size)), []
        for direction, b in np.ndindex(directions, batch):
            slot = layer * directions + direction
            columns = slice(direction * size, (direction + 1) * size)
            suffix = f"_l{layer}" + "_reverse" * direction
            for times, first, last in episodes(lengths[b], resets[:, b], direction):
                y[times, b, columns], h[slot, b], c[slot, b], back = sweep(
                    cell, weights, suffix, x[times, b], first * h0[slot, b], first * c0[slot, b]
                )
                sweeps.append((slot, b, times, columns, last, back))
        trail.append((layer, x.shape, sweeps))
        x = y * factors[layer]

    def backward(dy, dh, dc):
        sums = {name: np.zeros_like(weight) for name, weight in weights.items()}
        dh, dc = dh.copy(), dc.copy()
        for layer, shape, sweeps in reversed(trail):
            dy, dx = dy * factors[layer], np.zeros(shape)
            for slot, b, times, columns, last, back in reversed(sweeps):
                dxs, dh[slot, b], dc[slot, b] = back(
                    dy[times, b, columns], last * dh[slot, b], last * dc[slot, b], sums
                )
                dx[times, b] += dxs
            dy = dx
        return {"x": dy, "h0": dh, "c0": dc, **sums}

    return {"y": x, "h": h, "c": c}, backward


def attention(
    q, k, v, *, mask=None, causal=False, window=(None, None), q_lengths=None, kv_lengths=None,
    segments=None, scale=None, dropout=0.0, seed=0, factors=None,
):  # fmt: skip
    """Returns the output, and a function from its gradient to {q, k, v}."""
    batch, heads, queries, size = q.shape
    kv_heads, keys = k.shape[1:3]
    scale = size**-0.5 if scale is None else scale
    k, v = (np.repeat(t, heads // kv_heads, axis=1) for t in (k, v))
    i, j = np.arange(queries)[:, None], np.arange(keys)
    visible = np.ones((batch, heads, queries, keys), bool)
    if causal:
        visible &= j <= i
    if window[0] is not None:
        visible &= j >= i - window[0]
    if window[1] is not None:
        visible &= j <= i + window[1]
    for index, lengths in ((i, q_lengths), (j, kv_lengths)):
        if lengths is not None:
            visible &= index < np.array(lengths, int)[:, None, None, None]
    if segments is not None:
        visible &= segments[:, None, :, None] == segments[:, None, None, :]
    scores = scale * q @ k.swapaxes(2, 3)
    if mask is not None and mask.dtype == bool:
        visible &= mask
    elif mask is not None:
        scores = scores + mask
    scores = np.where(visible, scores, -np.inf)
    top = scores.max(axis=3, keepdims=True, initial=-np.inf)
    p = np.exp(scores - np.where(np.isfinite(top), top, 0))
    p /= np.maximum(p.sum(axis=3, keepdims=True), 1e-300)
    if factors is None:
        factors = dropout_factors(p.shape, dropout, seed)

    def backward(dout):
        def over_group(t):
            return t.reshape(batch, kv_heads, heads // kv_heads, *t.shape[2:]).sum(axis=2)

        dp = dout @ v.swapaxes(2, 3) * factors
        ds = scale * p * (dp - (p * dp).sum(axis=3, keepdims=True))
        dk, dv = ds.swapaxes(2, 3) @ q, (p * factors).swapaxes(2, 3) @ dout
        return {"q": ds @ k, "k": over_group(dk), "v": over_group(dv)}

    return (p * factors) @ v, backward
