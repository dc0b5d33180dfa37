from tests.support.cases import case, noise

CASES = {op: case(op, noise(3), message="x") for op in ("CheckNumerics", "CheckNumericsV2")}
