#include "layer/change_choice.h"

#include "base/memory.h"

#include <limits.h>
#include <string.h>

static const char *fault_of(const char *pattern) {
    if (strlen(pattern) >= PATH_MAX) return "is longer than 4,095 bytes";
    if (!pattern[strspn(pattern, "/")]) return "is empty or the root itself";
    if (*pattern != '/' && strchr(pattern, '/')) return "is neither absolute nor a single name";
    for (size_t length; *(pattern += strspn(pattern, "/")); pattern += length)
        if ((length = strcspn(pattern, "/")) <= 2 && strspn(pattern, ".") == length) return "has . or .. in it";
    return NULL;
}

static int check_patterns(struct patterns patterns, const char *what, dsec_error *err) {
    if (patterns.count > PATTERNS_MAX) return error_set(err, -EINVAL, "more than %d paths are %s", PATTERNS_MAX, what);
    for (size_t i = 0; i < patterns.count; i++) {
        const char *fault = fault_of(patterns.items[i]);
        if (fault) return error_set(err, -EINVAL, "the %s path \"%.200s\" %s", what, patterns.items[i], fault);
    }
    return 0;
}

int change_choice_check(const struct change_choice *choice, dsec_error *err) {
    int code = check_patterns(choice->excluded, "excluded", err);
    if (code == 0) code = check_patterns(choice->kept, "kept", err);
    return code < 0 ? code : check_patterns(choice->restored, "restored", err);
}

void omission_report_add(struct omission_report *report, const char *path, enum omission_reason reason) {
    report->count++;
    if (report->shown_count == OMISSIONS_SHOWN_MAX || report->shown_bytes + strlen(path) > MIB) return;
    if (!report->shown) report->shown = must_calloc(OMISSIONS_SHOWN_MAX, sizeof *report->shown);
    report->shown[report->shown_count++] = (struct omission){must_strdup(path), reason};
    report->shown_bytes += strlen(path);
}

void omission_report_fini(struct omission_report *report) {
    while (report->shown_count > 0) free(report->shown[--report->shown_count].path);
    free(report->shown);
    *report = (struct omission_report){0};
}
