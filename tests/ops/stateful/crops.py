from tests.support.cases import case, f32, i32, i64

OBJECTS = f32([[[0.1, 0.2, 0.5, 0.9]]])

CASES = {
    "fraction_as_attribute": case(
        "SampleDistortedBoundingBox", i32([90, 70, 3]), OBJECTS, seed=3, min_object_covered=0.7
    ),
    "fraction_as_input": case(
        "SampleDistortedBoundingBoxV2", i64([90, 70, 3]), OBJECTS, f32(0.3), seed2=5, max_attempts=7
    ),
}
