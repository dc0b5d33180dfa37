from tests.support.cases import case, noise
from tests.support.gradient_cases import row

CASES = {
    # TensorFlow has no kernel for this version.
    "top": row(case("TopK", noise(2, 4), k=2), tensorflow=0),
}
