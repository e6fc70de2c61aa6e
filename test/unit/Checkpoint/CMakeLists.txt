diecast_add_unit_test(CheckpointTests CheckpointTest.cpp SafetensorsTest.cpp
  LINK DiecastCheckpoint DiecastTesting)
