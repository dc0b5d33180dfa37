from tests.support.cases import case, noise

CASES = {"only_the_first_input_passes": case("Print", noise(2), [noise(3)], first_n=0)}
