diecast_add_unit_test(PolicyTests
  ExtendsTest.cpp FieldTest.cpp ParseTest.cpp PolicyFixture.cpp SelectorTest.cpp
  SavedTest.cpp UnitTest.cpp WarningTest.cpp
  LINK DiecastPolicy DiecastTesting)
# Optimising the assertions takes far longer than running them.
target_compile_options(PolicyTests PRIVATE -O0)
