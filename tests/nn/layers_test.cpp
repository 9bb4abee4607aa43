#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "trainers/engine/share.h"
#include "trainers/nn/backward.h"
#include "trainers/nn/batch_norm.h"
#include "trainers/nn/dropout.h"

namespace rebatch {

TEST(BatchNorm, TwoUsesInAnySplitFollowTorchsOwnOnEachGroup) {
  ParameterList list;
  const BatchNorm layer(list, "bn.", 4, {.uses = 2});
  list.initialise(1);
  const std::vector<Draw> draws = draws_at({1, 6, 6}, 1, {0, 6});
  const Context whole{.examples = 6, .group = 2, .draws = draws, .step = 1, .recompute = true};
  const at::Tensor inputs = (at::randn({2, 6, 4, 3, 5}) * 2 + 1).requires_grad_();

  const at::Tensor means = at::zeros({3, 4});
  const at::Tensor variances = at::ones({3, 4});
  for (int use = 0; use < 2; ++use) {
    Tensors expected;
    for (int group = 0; group < 3; ++group) {
      expected.push_back(at::batch_norm(inputs[use].narrow(0, 2L * group, 2), {}, {}, means[group],
                                        variances[group], true, 0.1, 1e-5, false));
    }
    for (const auto [first, count] : {Slice{4, 2}, Slice{0, 4}}) {
      const Context context = whole.part(first, count);
      const at::Tensor output =
          recomputed(context, [&](const Tensors& given) { return layer.forward(given[0], context, use); },
                     {inputs[use].narrow(0, first, count).contiguous(at::MemoryFormat::ChannelsLast)});
      EXPECT_TRUE(output.is_contiguous(at::MemoryFormat::ChannelsLast));
      EXPECT_TRUE(at::allclose(output, at::cat(expected).narrow(0, first, count), 1e-4, 1e-5));
      backward(output.sin().sum());
    }
  }
  const auto updated = [&](std::size_t place) {
    const Parameter& statistic = list.all()[place];
    return statistic.tensor * statistic.keep + statistic.tensor.grad();
  };
  EXPECT_TRUE(at::allclose(updated(2), means.mean(0), 1e-4, 1e-6));
  EXPECT_TRUE(at::allclose(updated(3), variances.mean(0), 1e-4, 1e-6));
  EXPECT_EQ(updated(4).item<float>(), 2);
}

TEST(BatchNorm, IgnoresPaddingTakesBf16AndEvaluatesByRunningStatistics) {
  ParameterList list;
  const BatchNorm layer(list, "", 3);
  list.initialise(1);
  const at::Tensor input = at::randn({4, 3, 9}).to(at::kBFloat16);
  const Context context{.examples = 4, .group = 2, .step = 1};
  const at::Tensor output = layer.forward(input, context, 0, {9, 5});
  EXPECT_EQ(output.scalar_type(), at::kBFloat16);
  EXPECT_TRUE(
      output.slice(0, 2).slice(2, 0, 5).equal(layer.forward(input.slice(0, 2).slice(2, 0, 5), context)));
  EXPECT_FALSE(output.slice(0, 2).slice(2, 5).any().item<bool>());

  list.all()[2].tensor.fill_(1);
  list.all()[3].tensor.fill_(4);
  EXPECT_TRUE(at::allclose(layer.forward(input.to(at::kFloat), {}), (input.to(at::kFloat) - 1) / 2, 1e-4));
}

TEST(BatchNorm, RectifiedAgreesWithForwardAlsoWhenTheLastGroupIsShort) {
  const at::Tensor images = (at::randn({5, 4, 3, 2}) * 2 + 1).contiguous(at::MemoryFormat::ChannelsLast);
  const std::vector<Draw> draws = draws_at({1, 5, 5}, 1, {0, 5});
  const Context context{.examples = 5, .group = 2, .draws = draws, .step = 1};
  const auto results = [&](bool at_once) {
    ParameterList list;
    const BatchNorm layer(list, "", 4, {.weight = init::normal(1)});
    list.initialise(1);
    const at::Tensor input = images.clone().requires_grad_();
    const at::Tensor output =
        at_once ? layer.rectified(input, context, 0.2) : at::leaky_relu(layer.forward(input, context), 0.2);
    backward(output.sin().sum());
    Tensors all{output.flatten(), input.grad().flatten()};
    for (const Parameter& parameter : list.all()) all.push_back(parameter.tensor.grad().flatten());
    return at::cat(all);
  };
  EXPECT_TRUE(at::allclose(results(true), results(false), 1e-4, 1e-5));
}

TEST(Dropout, MasksAreTheStreamsBitsAtEveryRate) {
  const std::vector<Draw> draws = draws_at({1, 8, 8}, 3, {0, 2});
  constexpr std::int64_t kValues = 1001;
  for (const double rate : {0.0, 1e-5, 0.1, 0.5, 0.99, 1.0}) {
    const at::Tensor mask = dropout_mask(draws, {kValues}, rate, 7, 2);
    for (std::size_t example = 0; example < draws.size(); ++example) {
      Random random{draws[example].random(7).bits(), 2};
      std::uint64_t bits = 0;
      for (std::int64_t i = 0; i < kValues; ++i, bits >>= 16) {
        if (i % 4 == 0) bits = random.bits();
        ASSERT_EQ(mask[example][i].item<bool>(), (bits & 0xffff) >= std::round(rate * 65536)) << rate;
      }
    }
  }
}

TEST(Dropout, DependsOnTheDrawAndNotOnTheBatchOrItsPadding) {
  const std::vector<Draw> draws = draws_at({1, 8, 8}, 3, {0, 8});
  const Context context{.draws = draws};
  const at::Tensor all = dropout(at::ones({8, 300, 7}), context, 0.2, 1, 5);
  EXPECT_TRUE(
      dropout(at::ones({2, 11, 7}), context.part(5, 2), 0.2, 1, 5).equal(all.slice(0, 5, 7).slice(1, 0, 11)));
  EXPECT_NEAR(all.eq(0).to(at::kFloat).mean().item<float>(), 0.2, 0.01);
  EXPECT_EQ(all.max().item<float>(), 1.25);
  EXPECT_FALSE(all[0].equal(all[1]));
  EXPECT_FALSE(all.equal(dropout(at::ones_like(all), context, 0.2, 2, 5)));
  EXPECT_FALSE(all.equal(dropout(at::ones_like(all), context, 0.2, 1, 6)));
}

TEST(ParameterList, FillsEachTensorByItsInitialiser) {
  ParameterList list;
  const at::Tensor normal = list.add("a", {20000}, init::normal(2, 1));
  const at::Tensor uniform = list.add("b", {20000}, init::uniform(3));
  const at::Tensor copy = list.add("c", {20000}, init::copy_of(normal), {Role::kKept});
  list.initialise(7);
  EXPECT_NEAR(normal.mean().item<float>(), 1, 0.05);
  EXPECT_NEAR(normal.std().item<float>(), 2, 0.05);
  EXPECT_NEAR(normal.gt(5).to(at::kFloat).mean().item<float>(), 0.0228, 0.004);
  EXPECT_NEAR(uniform.min().item<float>(), -3, 0.01);
  EXPECT_NEAR(uniform.max().item<float>(), 3, 0.01);
  EXPECT_TRUE(copy.equal(normal));
  EXPECT_EQ(list.trained_by(0).size(), 2);
}

}  // namespace rebatch
