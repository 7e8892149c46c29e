#include "cli/report.h"

#include "cli/contest.h"
#include "cli/panels.h"

static const char STYLE[] =
    ":root{color-scheme:light dark;--ink:#1c2330;--soft:#626c7c;--line:#e1e5eb;--card:#fff;"
    "--page:#f4f6f9;--a:#2563eb;--b:#e0620d}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e6e9ef;--soft:#9aa4b4;--line:#333b48;"
    "--card:#1b212b;--page:#11151c;--a:#6ea0ff;--b:#ffa057}}\n"
    "body{font:15px/1.45 system-ui,sans-serif;color:var(--ink);background:var(--page);"
    "max-width:1080px;margin:auto;padding:12px 20px}\n"
    "h1{font-size:22px;overflow-wrap:anywhere}h2{font-size:15px;margin:0 0 8px}\n"
    "main{display:grid;gap:14px;grid-template-columns:repeat(auto-fit,minmax(min(420px,100%),1fr))}"
    "\n"
    "section{background:var(--card);border:1px solid var(--line);border-radius:8px;"
    "padding:14px;overflow:auto}.wide{grid-column:1/-1}\n"
    "pre{margin:0;font-size:13px;white-space:pre-wrap}small{color:var(--soft);font-weight:400}\n"
    "svg{width:100%}text{fill:var(--soft);font-size:12px}line{stroke:var(--line)}\n"
    "polyline{fill:none;stroke:currentColor;stroke-width:1.8;stroke-linejoin:round}\n"
    "circle{fill:currentColor}.guide{color:var(--soft);stroke-width:1;stroke-dasharray:4 3}\n"
    ".c0{color:var(--a)}.c1{color:var(--b)}.c2{color:#1a9e5c}.c3{color:#d6336c}.c4{color:#9057e0}"
    ".c5{color:#0ea5b7}.c6{color:#b59a00}.c7{color:#a0623a}.c8{color:#7c8798}.c9{color:#e879c9}\n"
    ".key{color:var(--soft);font-size:12px;font-weight:400;display:inline-block}\n"
    ".recipes{width:100%}.bar{min-width:60px}.bar div{height:12px;background:currentColor}\n"
    "table{border-collapse:collapse;font-size:12px;margin:auto}td,th{padding:4px 7px;"
    "text-align:right}th{color:var(--soft);font-weight:400;max-width:11em;overflow:hidden;"
    "text-overflow:ellipsis;white-space:nowrap}\n";

static void put_lines(FILE *page, const char *lines) {
    if (!lines || !*lines) return;
    fprintf(page, "<section class='wide'><pre>");
    put_html(page, lines);
    fprintf(page, "</pre></section>\n");
}

static void put_cell(FILE *page, const char *tag, Word word) {
    char text[64];
    snprintf(text, sizeof text, "%.*s", word.length, word.chars);
    fputs(tag, page);
    put_html(page, text);
}

static void put_recipe(FILE *page, const Flags *flags, const mlpc_candidate *recipe, bool race) {
    const double percent = 100 * (race ? recipe->done : recipe->share);
    fprintf(page, "\n<tr><td class='bar c%d'><div style='width:%.1f%%'></div><td>%.0f%%",
            recipe->share > 0 || !recipe->place ? 0 : 8, percent, percent);
    if (recipe->score.rows)
        fprintf(page, "<td>%.5g<td>%.5g", recipe->score.value, recipe->score.loss);
    else
        fprintf(page, "<td colspan='2'>%s", lack_of_score(recipe));
    for (int i = 0; i < flags->count; i++)
        put_cell(page, "<td>", recipe_value(recipe, flags->name[i]));
}

/* A bar for each recipe: how far it ran in a race, or its share of an ensemble. */
static void put_contest(FILE *page, const Report *report) {
    const mlpc_progress progress = mlpc_run_progress(report->run);
    const bool race = contest_is(&progress, "race");
    if (!race && !contest_is(&progress, "ensemble")) return;
    fprintf(page,
            "<section class='wide'><h2>%s</h2><table class='recipes'><tr><th colspan='2'>%s"
            "<th>%s<th>loss",
            race ? "The race <small>the winner first; losers stop early</small>"
                 : "The blend <small>each recipe's score is out of fold</small>",
            race ? "steps taken" : "share", report->summary->score.measure);
    const Flags flags = recipe_flags(report->run, true);
    for (int i = 0; i < flags.count; i++) put_cell(page, "<th>", flags.name[i]);
    mlpc_candidate recipe;
    for (int i = 0; i < progress.candidates && find_place(&recipe, report->run, i); i++)
        put_recipe(page, &flags, &recipe, race);
    fputs("</table></section>\n", page);
}

static bool put_page(FILE *page, const Report *report, const History *history) {
    fprintf(page, "<!doctype html>\n<html lang='en'><meta charset='utf-8'>"
                  "<meta name='viewport' content='width=device-width,initial-scale=1'><title>");
    put_html(page, report->title);
    fprintf(page, "</title>\n<style>%s</style>\n<h1>", STYLE);
    put_html(page, report->title);
    fprintf(page, "</h1><main>\n");
    put_lines(page, report->lines);
    put_contest(page, report);
    put_losses(page, history);
    if (!put_results(page, report)) return false;
    put_steps(page, history);
    put_lines(page, report->details);
    fprintf(page, "</main></html>\n");
    return true;
}

bool report_write(FILE *page, const Report *report) {
    History history;
    const bool ok = history_read(&history, report) && put_page(page, report, &history);
    history_free(&history);
    return ok && !ferror(page);
}
