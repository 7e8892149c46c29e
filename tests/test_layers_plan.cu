// The layers path's planner, which needs no GPU.
#include <initializer_list>

#include "kernels/cuda/layers/plan.h"
#include "model/net.h"

extern "C" {
#include "tests/problem.h"
#include "tests/unit.h"
}

static Card card;

template <class Visit>
static void each_plan(Visit visit) {
    for (const Case *spec = problem_cases; spec->name; spec++) {
        Problem problem;
        problem_open(&problem, spec);
        visit(plan_layers(&problem.plan, &card, 1));
        problem_close(&problem);
    }
}

template <class Visit>
static void each_gemm(Visit visit) {
    each_plan([&](const LayersPlan &plan) {
        for (int l = 0; l < plan.net->layers; l++) {
            visit(plan, forward_gemm(&plan, l));
            visit(plan, backward_gemm(&plan, l));
        }
    });
}

// A cost model makes the plans, so a change to it could leave some kinds of them untested.
static void test_cases_reach_every_kind_of_plan(void **) {
    int heights = 0, without = 0, from_inputs = 0, from_splits = 0, above_gemms = 0, refilled = 0,
        gathered = 0;
    each_plan([&](const LayersPlan &plan) {
        const StripPlan strips = plan.strips;
        gathered += plan.gathers;
        heights |= strips.rows;
        without += !strips.layers && plan.net->layers > 1;
        from_inputs += strips.layers && !strips.splits;
        from_splits += strips.splits == STRIP_MAX_SPLITS;
        above_gemms += strips.layers && strips.lowest > 0;
        refilled += strips.tiles - 2 * strips.slots > strips.layer[1].first_tile;
        assert_true(strips.shared_bytes <= card.shared_bytes);
    });
    assert_int_equal(heights, 2 * TILE - STRIP_MIN_ROWS);
    assert_true(without && from_inputs && from_splits && above_gemms && refilled && gathered);
}

static void test_cases_reach_every_split_k_and_wide_loss(void **) {
    bool split[GEMM_GRADIENT] = {}, split_loss[LOSSES] = {}, wide_loss[LOSSES] = {};
    each_gemm([&](const LayersPlan &plan, const GemmArgs &p) {
        split[p.op] |= p.splits > 1;
        split_loss[plan.loss] |= p.op == GEMM_LOSS && p.splits > 1;
        wide_loss[plan.loss] |= p.op == GEMM_LOSS && p.shape > BLOCK_SMALL;
        assert_true(p.splits <= 1 || !GEMM_REDUCES_SPLITS(p.op) || p.shape == BLOCK_SMALL);
    });
    assert_true(split[GEMM_FORWARD] && split[GEMM_BACKWARD]);
    for (int loss = 0; loss < LOSSES; loss++)
        assert_true(split_loss[loss] && wide_loss[loss] == is_usual_loss(Loss(loss)));
}

// Only a block's second work tile relies on the weights that its first one left in the pipeline.
static void test_cases_reach_kept_weights(void **) {
    bool reused[GEMM_GRADIENT] = {};
    each_gemm([&](const LayersPlan &, const GemmArgs &p) {
        if (p.work_tiles * BLOCK_CLUSTER(p.shape) <= gemm_blocks(&p, &card)) return;
        reused[p.op] |= gemm_keeps_weights(&p, &card);
    });
    assert_true(reused[GEMM_FORWARD] && reused[GEMM_LOSS] && reused[GEMM_BACKWARD]);
}

static void test_cases_reach_round_trips(void **) {
    bool to_the_first_layer = false, many_outputs[LOSSES] = {};
    each_plan([&](const LayersPlan &plan) {
        if (!plan.round_trip) return;
        const GemmArgs p = round_trip_gemm(&plan);
        assert_int_equal(backward_gemm(&plan, p.layer).count, 0);
        assert_int_equal(gradient_gemms(&plan, 0, 2).problem[1].independent, p.layer > 1);
        to_the_first_layer |= p.layer == 1;
        many_outputs[plan.loss] |= plan.net->layer[p.layer].out_pad > PAD;
    });
    assert_true(to_the_first_layer);
    assert_true(many_outputs[LOSS_MSE] && many_outputs[LOSS_CROSS_ENTROPY]);
}

static void test_plans_a_net_too_large_to_run(void **) {
    const int widths[] = {4, MAX_WIDTH, 4};
    Plan plan = {};
    plan.batch = plan.micro_batch = 1 << 24;
    assert_int_equal(net_layout(&plan.net, widths, 2, ACTIVATION_GELU), STATUS_OK);
    const LayersPlan layers = plan_layers(&plan, &card, 1);
    assert_true(forward_gemm(&layers, 0).work_tiles > 1 << 24);
}

static bool gathers(const Case &spec) {
    Problem problem;
    problem_open(&problem, &spec);
    const bool chosen = plan_layers(&problem.plan, &card, 1).gathers;
    problem_close(&problem);
    return chosen;
}

static void test_gathers_only_where_the_copy_would_dominate(void **) {
    assert_true((gathers({"narrow", {1000, 16, 2}, 65536, 0, 0})));
    assert_true((gathers({"large blocks", {1000, 256, 16}, 65536, 0, 0})));
    assert_true(gathers({"wide above", {512, 256, 1024, 1024, 1024, 10}, 65536, 0, 0}) !=
                card.clusters);
    assert_false((gathers({"few rows", {100000, 16, 2}, 64, 0, 0})));
}

static bool leaves_to_blas(const Case &spec) {
    Problem problem;
    problem_open(&problem, &spec);
    const bool left = blas_is_faster(&problem.plan, &card);
    problem_close(&problem);
    return left;
}

static void test_leaves_only_large_gemms_without_wgmma_to_blas(void **) {
    assert_true(leaves_to_blas({"wide", {256, 1024, 1024, 16}, 8192, 0, 0}) != has_wgmma(&card));
    assert_false(leaves_to_blas({"few rows", {256, 1024, 1024, 16}, 256, 0, 0}));
    assert_false(leaves_to_blas({"narrow", {32, 128, 128, 4}, 262144, 0, 0}));
}

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_cases_reach_every_kind_of_plan),
        cmocka_unit_test(test_cases_reach_every_split_k_and_wide_loss),
        cmocka_unit_test(test_cases_reach_kept_weights),
        cmocka_unit_test(test_cases_reach_round_trips),
        cmocka_unit_test(test_plans_a_net_too_large_to_run),
        cmocka_unit_test(test_gathers_only_where_the_copy_would_dominate),
        cmocka_unit_test(test_leaves_only_large_gemms_without_wgmma_to_blas),
    };
    constexpr int H100_SMS = 132; // the cases run on that card, and its imitations
    int failed = 0;
    for (const char *name : {"sm_90", "sm_86"})
        failed += card_named(&card, name, H100_SMS) ||
                  cmocka_run_group_tests_name(name, tests, nullptr, nullptr);
    return failed != 0;
}
