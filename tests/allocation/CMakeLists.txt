add_unit_test(test_allocation_failures.c)
target_compile_definitions(test_allocation_failures PRIVATE TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests")
