// The layers path's planner, which needs no GPU.
#include "kernels/cuda/layers/plan.h"
#include "model/net.h"

extern "C" {
#include "tests/problem.h"
#include "tests/unit.h"
}

template <class Visit>
static void each_plan(Visit visit) {
    for (const Case *spec = problem_cases; spec->name; spec++) {
        Problem problem;
        problem_open(&problem, spec);
        visit(plan_layers(&problem.plan, 1));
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
        assert_true(strips.shared_bytes <= MAX_SHARED_BYTES);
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
    constexpr int H100_SMS = 132;
    bool reused[GEMM_GRADIENT] = {};
    each_gemm([&](const LayersPlan &, const GemmArgs &p) {
        const int blocks = gemm_blocks(&p, H100_SMS);
        if (p.work_tiles * BLOCK_CLUSTER(p.shape) <= blocks) return;
        reused[p.op] |= gemm_keeps_weights(&p, p.op, p.shape, blocks);
    });
    assert_true(reused[GEMM_FORWARD] && reused[GEMM_LOSS] && reused[GEMM_BACKWARD]);
}

static void test_plans_a_net_too_large_to_run(void **) {
    const int widths[] = {4, MAX_WIDTH, 4};
    Plan plan = {};
    plan.batch = plan.micro_batch = 1 << 24;
    assert_int_equal(net_layout(&plan.net, widths, 2, ACTIVATION_GELU), STATUS_OK);
    const LayersPlan layers = plan_layers(&plan, 1);
    assert_true(forward_gemm(&layers, 0).work_tiles > 1 << 24);
}

static bool gathers(const Case &spec) {
    Problem problem;
    problem_open(&problem, &spec);
    const bool chosen = plan_layers(&problem.plan, 1).gathers;
    problem_close(&problem);
    return chosen;
}

static void test_gathers_only_where_the_copy_would_dominate(void **) {
    assert_true((gathers({"narrow", {1000, 16, 2}, 65536, 0, 0})));
    assert_true((gathers({"large blocks", {1000, 256, 16}, 65536, 0, 0})));
    assert_false((gathers({"wide above", {512, 256, 1024, 1024, 1024, 10}, 65536, 0, 0})));
    assert_false((gathers({"few rows", {100000, 16, 2}, 64, 0, 0})));
}

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_cases_reach_every_kind_of_plan),
        cmocka_unit_test(test_cases_reach_every_split_k_and_wide_loss),
        cmocka_unit_test(test_cases_reach_kept_weights),
        cmocka_unit_test(test_plans_a_net_too_large_to_run),
        cmocka_unit_test(test_gathers_only_where_the_copy_would_dominate),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr) != 0;
}
