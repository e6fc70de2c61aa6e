diecast_add_unit_test(PolicyTests
  ExtendsTest.cpp FieldTest.cpp ParseTest.cpp PolicyFixture.cpp SelectorTest.cpp
  UnitTest.cpp WarningTest.cpp
  LINK DiecastPolicy)
# Optimising the assertions takes far longer than running them.
target_compile_options(PolicyTests PRIVATE -O0)
