// Compiles our declarations of NCCL's calls against NVIDIA's.

#include "diecast/CUDA/NcclAPI.h"

#include <gtest/gtest.h>

#if __has_include(<nccl.h>)
#include <nccl.h>

namespace diecast::test {
namespace {

/// One of our types, with NVIDIA's in place of those that we declare.
template <typename Ours> struct Theirs : std::type_identity<Ours> {};
template <> struct Theirs<nccl::UniqueId> : std::type_identity<ncclUniqueId> {};
template <> struct Theirs<nccl::Comm> : std::type_identity<ncclComm_t> {};
template <> struct Theirs<nccl::Result> : std::type_identity<ncclResult_t> {};
template <>
struct Theirs<nccl::DataType> : std::type_identity<ncclDataType_t> {};
template <> struct Theirs<nccl::Op> : std::type_identity<ncclRedOp_t> {};
template <typename Ours>
struct Theirs<Ours *> : std::type_identity<typename Theirs<Ours>::type *> {};
template <typename Result, typename... Arguments>
struct Theirs<Result(Arguments...)>
    : std::type_identity<typename Theirs<Result>::type(
          typename Theirs<Arguments>::type...)> {};

template <typename Ours> constexpr bool hasTheirLayout() {
  return sizeof(Ours) == sizeof(typename Theirs<Ours>::type) &&
         alignof(Ours) == alignof(typename Theirs<Ours>::type);
}

TEST(NcclAPI, AgreesWithTheRealHeader) {
#define CHECK_FUNCTION(name)                                                   \
  static_assert(std::is_same_v<Theirs<decltype(nccl::Functions::name)>::type,  \
                               decltype(&(name))>);
  DIECAST_NCCL_FUNCTIONS(CHECK_FUNCTION)
  static_assert(hasTheirLayout<nccl::UniqueId>() &&
                hasTheirLayout<nccl::Result>() &&
                hasTheirLayout<nccl::DataType>() && hasTheirLayout<nccl::Op>());
  EXPECT_EQ(NCCL_MAJOR, 2);
  EXPECT_EQ(int(nccl::Result::Success), ncclSuccess);
  EXPECT_EQ(int(nccl::Result::UnhandledCudaError), ncclUnhandledCudaError);
  EXPECT_EQ(int(nccl::Result::SystemError), ncclSystemError);
  EXPECT_EQ(int(nccl::Result::InvalidArgument), ncclInvalidArgument);
  EXPECT_EQ(int(nccl::Result::InvalidUsage), ncclInvalidUsage);
  EXPECT_EQ(int(nccl::Result::RemoteError), ncclRemoteError);
  EXPECT_EQ(int(nccl::Result::InProgress), ncclInProgress);
  EXPECT_EQ(int(nccl::DataType::Uint8), ncclUint8);
  EXPECT_EQ(int(nccl::DataType::Float16), ncclFloat16);
  EXPECT_EQ(int(nccl::DataType::Float32), ncclFloat32);
  EXPECT_EQ(int(nccl::DataType::Bfloat16), ncclBfloat16);
  EXPECT_EQ(int(nccl::Op::Sum), ncclSum);
  EXPECT_EQ(int(nccl::Op::Average), ncclAvg);
}

} // namespace
} // namespace diecast::test
#else
TEST(NcclAPI, AgreesWithTheRealHeader) {
  GTEST_SKIP() << "found no nccl.h; set DIECAST_NCCL_INCLUDE_DIR";
}
#endif
