// RUN: diecast-opt %s \
// RUN:   --diecast-import=entry=scaled,computed_row,checked,narrowed,sliced,half_rows,row_by_column,row_by_element,row_from_region \
// RUN:   --diecast-apply-policy --diecast-layerwise-cast --diecast-shard --diecast-fuse | FileCheck %s

!table = tensor<10x4xf32>
!rows = tensor<3x4xf32>

// The rest of the generic goes on with the rows as an input.

// CHECK-LABEL: func.func @scaled(
// CHECK: %[[ROWS:.*]] = diecast.lookup {{.*}} -> tensor<3x4xf32>
// CHECK: ins(%arg0, %[[ROWS]] :
// CHECK-NOT: tensor.extract
// CHECK: arith.mulf
func.func @scaled(%ids: tensor<3xi64>, %w: !table {diecast.param = "w"}) -> !rows {
  %e = tensor.empty() : !rows
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%ids : tensor<3xi64>) outs(%e : !rows) {
  ^bb0(%id: i64, %out: f32):
    %j = linalg.index 1 : index
    %row = arith.index_cast %id : i64 to index
    %v = tensor.extract %w[%row, %j] : !table
    %square = arith.mulf %v, %v : f32
    linalg.yield %square : f32
  } -> !rows
  return %y : !rows
}

// Rows are computed once for each token, without the inputs that vary along them.

// CHECK-LABEL: func.func @computed_row(
// CHECK: %[[IDS:.*]] = linalg.generic {{.*}} ins(%arg0 : tensor<3xi64>) outs({{.*}} : tensor<3xi64>)
// CHECK: arith.addi
// CHECK: diecast.lookup %{{.*}}[%[[IDS]]]
func.func @computed_row(%ids: tensor<3xi64>, %w: !table {diecast.param = "w"}, %x: !rows) -> !rows {
  %one = arith.constant 1 : index
  %e = tensor.empty() : !rows
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%ids, %x : tensor<3xi64>, !rows) outs(%e : !rows) {
  ^bb0(%id: i64, %in: f32, %out: f32):
    %j = linalg.index 1 : index
    %i = arith.index_cast %id : i64 to index
    %twice = arith.addi %i, %i : index
    %row = arith.addi %twice, %one : index
    %v = tensor.extract %w[%row, %j] : !table
    linalg.yield %v : f32
  } -> !rows
  return %y : !rows
}

// The lookup checks that a row is in the table, so the front end's same checks go.

// CHECK-LABEL: func.func @checked(
// CHECK: diecast.lookup
// CHECK-NOT: "outside"
// CHECK: cf.assert {{.*}} "reserved"
// CHECK: cf.assert {{.*}} "unrelated"
func.func @checked(%ids: tensor<3xi64>, %w: !table {diecast.param = "w"}) -> !rows {
  %zero = arith.constant 0 : i64
  %ten = arith.constant 10 : index
  %e = tensor.empty() : !rows
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%ids : tensor<3xi64>) outs(%e : !rows) {
  ^bb0(%id: i64, %out: f32):
    %j = linalg.index 1 : index
    %row = arith.index_cast %id : i64 to index
    %low = arith.cmpi sge, %id, %zero : i64
    cf.assert %low, "outside"
    %high = arith.cmpi slt, %row, %ten : index
    cf.assert %high, "outside"
    %free = arith.cmpi sgt, %id, %zero : i64
    cf.assert %free, "reserved"
    %other = arith.cmpi slt, %j, %ten : index
    cf.assert %other, "unrelated"
    %v = tensor.extract %w[%row, %j] : !table
    linalg.yield %v : f32
  } -> !rows
  return %y : !rows
}

// The model's cast of the table is applied to the rows alone.

// CHECK-LABEL: func.func @narrowed(
// CHECK: %[[ROWS:.*]] = diecast.lookup
// CHECK: diecast.round %[[ROWS]] : tensor<3x4xf32> -> tensor<3x4xbf16>
func.func @narrowed(%ids: tensor<3xi64>, %w: !table {diecast.param = "w"}) -> tensor<3x4xbf16> {
  %narrow = arith.truncf %w : !table to tensor<10x4xbf16>
  %e = tensor.empty() : tensor<3x4xbf16>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%ids : tensor<3xi64>) outs(%e : tensor<3x4xbf16>) {
  ^bb0(%id: i64, %out: bf16):
    %j = linalg.index 1 : index
    %row = arith.index_cast %id : i64 to index
    %v = tensor.extract %narrow[%row, %j] : tensor<10x4xbf16>
    linalg.yield %v : bf16
  } -> tensor<3x4xbf16>
  return %y : tensor<3x4xbf16>
}

// CHECK-LABEL: func.func @sliced(
// CHECK: unfused = "its rows are not rows of the stored matrix"
func.func @sliced(%ids: tensor<3xi64>, %w: !table {diecast.param = "w"}) -> !rows {
  %part = tensor.extract_slice %w[2, 0] [8, 4] [1, 1] : !table to tensor<8x4xf32>
  %e = tensor.empty() : !rows
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%ids : tensor<3xi64>) outs(%e : !rows) {
  ^bb0(%id: i64, %out: f32):
    %j = linalg.index 1 : index
    %row = arith.index_cast %id : i64 to index
    %v = tensor.extract %part[%row, %j] : tensor<8x4xf32>
    linalg.yield %v : f32
  } -> !rows
  return %y : !rows
}

// CHECK-LABEL: func.func @half_rows(
// CHECK: unfused = "the lookup does not copy whole rows along its last axis"
func.func @half_rows(%ids: tensor<3xi64>, %w: !table {diecast.param = "w"}) -> tensor<3x2xf32> {
  %e = tensor.empty() : tensor<3x2xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%ids : tensor<3xi64>) outs(%e : tensor<3x2xf32>) {
  ^bb0(%id: i64, %out: f32):
    %j = linalg.index 1 : index
    %row = arith.index_cast %id : i64 to index
    %v = tensor.extract %w[%row, %j] : !table
    linalg.yield %v : f32
  } -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

// CHECK-LABEL: func.func @row_by_column(
// CHECK: unfused = "the lookup does not copy whole rows along its last axis"
func.func @row_by_column(%ids: tensor<3xi64>, %w: !table {diecast.param = "w"}) -> !rows {
  %e = tensor.empty() : !rows
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%ids : tensor<3xi64>) outs(%e : !rows) {
  ^bb0(%id: i64, %out: f32):
    %j = linalg.index 1 : index
    %i = arith.index_cast %id : i64 to index
    %row = arith.addi %i, %j : index
    %v = tensor.extract %w[%row, %j] : !table
    linalg.yield %v : f32
  } -> !rows
  return %y : !rows
}

// CHECK-LABEL: func.func @row_by_element(
// CHECK: unfused = "the lookup does not copy whole rows along its last axis"
func.func @row_by_element(%ids: tensor<3xi64>, %w: !table {diecast.param = "w"}, %each: tensor<3x4xi64>) -> !rows {
  %e = tensor.empty() : !rows
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%each : tensor<3x4xi64>) outs(%e : !rows) {
  ^bb0(%id: i64, %out: f32):
    %j = linalg.index 1 : index
    %row = arith.index_cast %id : i64 to index
    %v = tensor.extract %w[%row, %j] : !table
    linalg.yield %v : f32
  } -> !rows
  return %y : !rows
}

// CHECK-LABEL: func.func @row_from_region(
// CHECK: unfused = "the lookup does not copy whole rows along its last axis"
func.func @row_from_region(%ids: tensor<3xi64>, %w: !table {diecast.param = "w"}) -> !rows {
  %e = tensor.empty() : !rows
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%ids : tensor<3xi64>) outs(%e : !rows) {
  ^bb0(%id: i64, %out: f32):
    %j = linalg.index 1 : index
    %row = scf.execute_region -> index {
      %i = arith.index_cast %id : i64 to index
      scf.yield %i : index
    }
    %v = tensor.extract %w[%row, %j] : !table
    linalg.yield %v : f32
  } -> !rows
  return %y : !rows
}
