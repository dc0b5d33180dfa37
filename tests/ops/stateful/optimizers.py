from tests.support.cases import array, case, f32, i32, i64, noise

# The number of slots, the scalars before and after the gradient, and a flag with its other value.
OPTIMIZERS = {
    "GradientDescent": (0, [0.1], [], {}),
    "Momentum": (1, [0.1], [0.9], {"use_nesterov": True}),
    "KerasMomentum": (1, [0.1], [0.9], {"use_nesterov": True}),
    "Adagrad": (1, [0.1], [], {"update_slots": False}),
    "AdagradV2": (1, [0.1, 0.3], [], {"update_slots": False}),
    "Adam": (2, [0.81, 0.64, 0.1, 0.9, 0.8, 0.3], [], {"use_nesterov": True}),
    "RMSProp": (2, [0.1, 0.8, 0.5, 0.3], [], {}),
    "CenteredRMSProp": (3, [0.1, 0.8, 0.5, 0.3], [], {}),
    "Adadelta": (2, [0.1, 0.8, 0.3], [], {}),
    "Ftrl": (2, [], [0.5, 4.8, 0.2, -0.5], {"multiply_linear_by_lr": True}),
    "FtrlV2": (2, [], [0.5, 4.8, 0.2, 0.3, -0.7], {}),
    "ProximalGradientDescent": (0, [0.5, 0.8, 0.2], [], {}),
    "ProximalAdagrad": (1, [0.5, 0.8, 0.2], [], {}),
}


def step(form, name, dtype="float32", shape=(4, 2), indices=None, **attrs):
    slots, before, after, _ = OPTIMIZERS[name]
    grad_shape = shape if indices is None else (len(indices), *shape[1:])
    # Each slot is positive and exceeds the square of the one before, as the roots need.
    state = [noise(*shape), *(noise(*shape, seed=k + 1) / 4 + 1 + 4 * k for k in range(slots))]
    inputs = [array(x, dtype) for x in (*state, *before, noise(*grad_shape, seed=9), *after)]
    if indices is not None:
        inputs.insert(len(inputs) - len(after), indices)
    return case(form + name, *inputs, **attrs)


def rows(name):
    forms = {"ResourceApply": None}
    if name not in ("GradientDescent", "Adam"):
        forms["ResourceSparseApply"] = i64([3, 0, 3, 3, 0])
    if name != "KerasMomentum":
        forms |= {form.removeprefix("Resource"): indices for form, indices in forms.items()}
    for form, indices in forms.items():
        yield form + name, step(form, name, indices=indices)
        if (flag := OPTIMIZERS[name][3]) and form.startswith("Resource"):
            yield f"{form}{name}_flag", step(form, name, "float64", indices=indices, **flag)
    has_penalties = name.startswith(("Ftrl", "Proximal"))
    for dtype in () if has_penalties else ("float16", "bfloat16", "complex64"):
        yield f"{name}_{dtype}", step("ResourceApply", name, dtype)


CASES = {
    **{key: row for name in OPTIMIZERS for key, row in rows(name)},
    "scalar_variable": step("Apply", "Adam", shape=()),
    "rows_of_a_vector": step("ResourceSparseApply", "Adagrad", shape=(3,), indices=i32([2, 0])),
    "no_rows": step("ResourceSparseApply", "Momentum", indices=i32([])),
    "negative_row": step("ResourceSparseApply", "Momentum", indices=i32([-1])),
    "row_past_the_end": step("ResourceSparseApply", "RMSProp", indices=i32([4])),
    "gradient_does_not_broadcast": case("ResourceApplyGradientDescent", noise(2), f32(1), noise(1)),
    "rate_is_a_vector": case("ResourceApplyGradientDescent", noise(2), noise(2), noise(2)),
    "slot_of_another_shape": case("ResourceApplyAdagrad", noise(2), noise(1), f32(1), noise(2)),
    "rows_too_wide": case(
        "ResourceSparseApplyAdagrad", noise(2, 1), noise(2, 1), f32(1), noise(1, 2), i32([0])
    ),
}
