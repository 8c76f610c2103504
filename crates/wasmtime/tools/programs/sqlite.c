// Fills, indexes, queries and updates an SQLite database in memory.

#include "driver.h"
#include "sqlite3.h"

enum { ROWS = 4000, ROW_BYTES = 40 };

static const char QUERIES[] =
    "CREATE INDEX by_line ON t(line);"
    "SELECT kind, count(*), sum(amount), max(line) FROM t GROUP BY kind;"
    "SELECT count(*) FROM t WHERE line LIKE '%et%a%' OR instr(upper(line), 'SH') > 20;"
    "SELECT hex(line) FROM t ORDER BY amount DESC, id LIMIT 50;"
    "SELECT count(*), sum(a.amount - b.amount) FROM t a JOIN t b ON b.id = a.amount;"
    "UPDATE t SET line = replace(line, ' ', '__') WHERE kind < 8;"
    "DELETE FROM t WHERE amount % 3 = 0;"
    "SELECT sum(length(line)) FROM t;";

// A database in memory needs nothing from its host but random bytes. These are repeatable.
static int no_randomness(sqlite3_vfs* vfs, int size, char* out) {
    memset(out, 0, size);
    return size;
}

int sqlite3_os_init(void) {
    static sqlite3_vfs vfs = {.iVersion = 1, .mxPathname = 64, .zName = "none", .xRandomness = no_randomness};
    return sqlite3_vfs_register(&vfs, 1);
}

int sqlite3_os_end(void) { return SQLITE_OK; }

static int append_row(void* unused, int columns, char** values, char** names) {
    for (int i = 0; i < columns; i++) {
        size_t size = strlen(values[i]) + 1;
        require(packed_bytes + size < PACKED_BYTES);
        memcpy(packed + packed_bytes, values[i], size);
        packed_bytes += size;
    }
    return 0;
}

static void execute(sqlite3* db, const char* sql) {
    require(sqlite3_exec(db, sql, append_row, 0, 0) == SQLITE_OK);
}

static void work(void) {
    sqlite3* db;
    sqlite3_stmt* insert;
    uint32_t state = 2;
    packed_bytes = 0;
    require(sqlite3_open(":memory:", &db) == SQLITE_OK);
    execute(db, "CREATE TABLE t(id INTEGER PRIMARY KEY, kind, amount, line); BEGIN");
    require(sqlite3_prepare_v2(db, "INSERT INTO t VALUES(NULL, ?, ?, ?)", -1, &insert, 0) == SQLITE_OK);
    for (int row = 0; row < ROWS; row++) {
        sqlite3_bind_int(insert, 1, next_random(&state) % 37);
        sqlite3_bind_int(insert, 2, next_random(&state) % 5000);
        sqlite3_bind_text(insert, 3, (char*)input + row * ROW_BYTES, ROW_BYTES, SQLITE_STATIC);
        require(sqlite3_step(insert) == SQLITE_DONE && sqlite3_reset(insert) == SQLITE_OK);
    }
    sqlite3_finalize(insert);
    execute(db, "COMMIT");
    execute(db, QUERIES);
    require(sqlite3_close(db) == SQLITE_OK);
}
