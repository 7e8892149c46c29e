#include "model/blend.h"

#include "base/grow.h"
#include "data/read/words.h"

static Status find_groups(Blend *blend, const Ensemble *ensemble) {
    TRY(NEW(blend->group, ensemble->count));
    TRY(NEW(blend->term, ensemble->count));
    int *first_alike = NULL;
    TRY(NEW(first_alike, ensemble->count));
    double total = 0;
    for (int i = 0; i < ensemble->count; i++) {
        first_alike[i] = ensemble_first_alike(ensemble, i);
        total += ensemble_weight(ensemble, i);
    }
    for (int first = 0; first < ensemble->count; first++) {
        if (first_alike[first] != first) continue;
        for (int i = first; i < ensemble->count; i++)
            if (first_alike[i] == first)
                blend->term[blend->terms++] =
                    (BlendTerm){i, blend->groups, ensemble_weight(ensemble, i) / total};
        blend->group[blend->groups++].encoding = ensemble->members[first].encoding;
    }
    free(first_alike);
    return STATUS_OK;
}

static const Column *group_column(const Blend *blend, int group, int feature) {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): find_groups counts only those it fills
    return &blend->group[group].encoding->feature[feature];
}

static Status join_categories(Blend *blend, int feature, Words *known) {
    Column *joined = &blend->columns[feature];
    size_t room = 0;
    for (int g = 0; g < blend->groups; g++) {
        const Column *own = group_column(blend, g, feature);
        for (int i = 0; i < own->code.categories; i++) {
            int32_t index = 0;
            TRY(words_add(known, own->categories[i], strlen(own->categories[i]), 0, &index));
            TRY(GROW(joined->categories, room, known->count));
            joined->categories[index] = own->categories[i];
        }
    }
    joined->code.categories = known->count;
    for (int g = 0; g < blend->groups; g++) {
        const Column *own = group_column(blend, g, feature);
        TRY(NEW(blend->group[g].recode[feature], known->count));
        int *recode = blend->group[g].recode[feature];
        for (int i = 0; i < known->count; i++) recode[i] = -1;
        for (int i = 0; i < own->code.categories; i++)
            recode[words_find(known, own->categories[i])] = i;
    }
    return STATUS_OK;
}

Status blend_open(Blend *blend, const Ensemble *ensemble) {
    const Encoding *first = ensemble->members->encoding;
    *blend = (Blend){.features = first->features};
    TRY(find_groups(blend, ensemble));
    if (blend->groups == 1) {
        blend->columns = first->feature;
        return STATUS_OK;
    }
    TRY(NEW(blend->columns, blend->features));
    for (int g = 0; g < blend->groups; g++) TRY(NEW(blend->group[g].recode, blend->features));
    for (int i = 0; i < blend->features; i++) {
        blend->columns[i].name = first->feature[i].name;
        Words known = {0};
        const Status status =
            first->feature[i].categories ? join_categories(blend, i, &known) : STATUS_OK;
        words_free(&known);
        TRY(status);
    }
    return STATUS_OK;
}

void blend_free(Blend *blend) {
    for (int g = 0; g < blend->groups; g++) {
        for (int i = 0; blend->group[g].recode && i < blend->features; i++)
            free(blend->group[g].recode[i]);
        free((void *)blend->group[g].recode);
    }
    if (blend->groups > 1 && blend->columns) {
        for (int i = 0; i < blend->features; i++) free((void *)blend->columns[i].categories);
        free(blend->columns);
    }
    free(blend->group);
    free(blend->term);
    *blend = (Blend){0};
}

void blend_describe(const Blend *blend, const Ensemble *ensemble, Text *text) {
    if (blend->terms > 1) text_add(text, "%d members\n", blend->terms);
    for (int i = 0; i < blend->terms; i++) {
        const BlendTerm *term = &blend->term[i];
        if (blend->terms > 1) text_add(text, "member %d, share %.4g, ", term->member, term->share);
        text_add(text, "net: ");
        net_describe(&ensemble->members[term->member].net, text);
        text_add(text, "\n");
        if (i + 1 == blend->terms || term[1].group != term->group)
            encoding_describe(blend->group[term->group].encoding, true, text);
    }
}
