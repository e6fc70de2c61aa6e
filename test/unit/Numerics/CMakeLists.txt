diecast_add_unit_test(NumericsTests CodecTest.cpp LayoutTest.cpp RoundingTest.cpp
  LINK DiecastNumerics DiecastTesting DiecastUpstreamLLVM)
