#include "cli/table.h"

#include "cli/allocate.h"
#include "cli/unicode.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { GAP = 2 };

void table_add(struct table *t, const char *const *cells, size_t count) {
    assert(count <= TABLE_COLUMNS_MAX && (t->columns == 0 || t->columns == count));
    t->columns = count;
    t->cells = reallocate(t->cells, (t->cell_count + count) * sizeof *t->cells);
    for (size_t i = 0; i < count; i++) {
        const char *text = *cells[i] ? cells[i] : "-"; /* so that every row splits into the same fields */
        char *cell = t->cells[t->cell_count++] = unicode_escape(text, strlen(text));
        if (unicode_length(cell) > t->widths[i]) t->widths[i] = unicode_length(cell);
    }
}

void table_add_if_set(struct table *t, const char *name, const char *text) {
    if (*text) TABLE_ROW(t, name, text);
}

void table_add_each(struct table *t, const char *name, const char *const *texts) {
    for (; *texts; texts++) TABLE_ROW(t, name, *texts);
}

void table_print(struct table *t) {
    for (size_t i = 0; i < t->cell_count; i++) {
        size_t column = i % t->columns;
        if (column + 1 == t->columns)
            puts(t->cells[i]);
        else
            printf("%s%*s", t->cells[i], (int)(t->widths[column] - unicode_length(t->cells[i]) + GAP), "");
        free(t->cells[i]);
    }
    free(t->cells);
    *t = (struct table){0};
}
