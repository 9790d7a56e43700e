#include "cli/progress_text.h"

#include "cli/allocate.h"
#include "cli/unicode.h"

#include <string.h>

enum { BAR_CELLS = 20 };

/* By bytes, since no character takes more columns than it has of those. */
static void cut(char *text, size_t max) {
    if (strlen(text) <= max) return;
    while (max > 0 && (text[max] & 0xc0) == 0x80) max--;
    text[max] = '\0';
}

static char *bar(uint64_t done, uint64_t total) {
    if (total == 0) return allocate_text("%s", "");
    unsigned percent = done >= total ? 100 : (unsigned)((unsigned __int128)done * 100 / total);
    char cells[BAR_CELLS + 1] = "";
    memset(cells, '.', BAR_CELLS);
    memset(cells, '#', percent * BAR_CELLS / 100);
    return allocate_text(" [%s] %3u%%", cells, percent);
}

char *progress_text(size_t columns, const char *label, uint64_t done, uint64_t total, const char *amounts) {
    /* Writing in the last column would make some terminals wrap. */
    size_t room = columns > 0 ? columns - 1 : 0;
    AUTO_FREE char *drawn = bar(done, total), *shown = unicode_escape(label, strlen(label));
    AUTO_FREE char *tail = allocate_text("%s%s%s", drawn, *amounts ? " " : "", amounts);
    cut(shown, room > strlen(tail) ? room - strlen(tail) : 0);
    char *line = allocate_text("%s%s", shown, tail);
    cut(line, room);
    return line;
}
