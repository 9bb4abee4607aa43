#include "trainers/nn/rounding.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "trainers/nn/backward.h"

namespace rebatch {

TEST(Rounding, GivesACastsValuesAndGradientsHoweverBackwardIsCalled) {
  for (const bool names_leaves : {false, true}) {
    const at::Tensor weight = at::randn({4, 3, 2, 2}).requires_grad_();
    const at::Tensor other = at::randn({4}).requires_grad_();
    const at::Tensor signs = at::randn_like(weight).sign().to(at::kBFloat16);
    for (int pass = 0; pass < 2; ++pass) {
      const at::Tensor copy = rounded(weight, at::kBFloat16, at::MemoryFormat::ChannelsLast, 1.5);
      EXPECT_TRUE(copy.is_contiguous(at::MemoryFormat::ChannelsLast));
      EXPECT_TRUE(copy.equal((weight * 1.5).to(at::kBFloat16)));
      backward((copy * signs).sum() + rounded(other, at::kBFloat16).sum(),
               names_leaves ? Tensors{weight} : Tensors{});
    }
    EXPECT_TRUE(weight.grad().equal(3 * signs.to(at::kFloat)));
    EXPECT_EQ(other.grad().defined(), !names_leaves);
  }
}

TEST(Rounding, LaysParametersOutInOneBufferAndLeavesUnusedAndFrozenOnesAlone) {
  const Tensors parameters{at::randn({2, 3}).requires_grad_(), at::randn({5}).requires_grad_(),
                           at::randn({4}), at::randn({3, 1}).requires_grad_()};
  const Tensors copies = rounded_together(parameters, at::kBFloat16);
  std::int64_t offset = 0;
  for (std::size_t i = 0; i < copies.size(); offset += copies[i++].numel()) {
    EXPECT_TRUE(copies[i].equal(parameters[i].to(at::kBFloat16)));
    EXPECT_TRUE(copies[i].is_alias_of(copies[0]));
    EXPECT_EQ(copies[i].storage_offset(), offset);
  }
  backward(copies[0].sum() * 2 + copies[2].sum() + copies[3].sum() * 3);
  EXPECT_TRUE(parameters[0].grad().equal(at::full({2, 3}, 2.0)));
  EXPECT_FALSE(parameters[1].grad().defined());
  EXPECT_FALSE(parameters[2].grad().defined());
  EXPECT_TRUE(parameters[3].grad().equal(at::full({3, 1}, 3.0)));
}

}  // namespace rebatch
