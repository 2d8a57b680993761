// Package sqlite keeps a store in an SQLite file, which the application may
// share for its own tables. It owns the tables edgepost_log, edgepost_keys and
// edgepost_meta, and knows nothing of messages. The driver is
// modernc.org/sqlite, which needs no cgo.
//
// # States and invariants
//
// A DB is open, failed or closed. It fails for good when one of its files is
// moved, replaced or overwritten, which it checks before each View and each
// commit of its own. Close then saves what it can under another name.
//
//   - Update and Batch share one connection, the writer, on which only the store
//     can commit. So nothing commits after SQLite has rolled back by itself.
//   - A transaction that the application began is accepted only if it is on this
//     file, through this driver, and syncs its commit (unless NoSync is set).
//   - The store's WAL is moved away once a check finds another database at its path.
//   - On a nearly full disk, a commit is refused if its pages could not be moved
//     from the WAL into the file.
//
// # Goroutines and locks
//
// The runner of internal/engine lets one write run at a time, and that write owns
// the writer and the disk reserve. The identity of the files has its own mutex.
// Two goroutines run only while needed, and Close waits for both: one empties a
// large WAL, and one waits for the application's transactions to end.
//
// # Files
//
//	sqlite.go, settings.go  Open, Wrap and Close; checks of the application's connections
//	tx.go, tables.go        transactions; keys and logs as SQL
//	writer.go, pooled.go    running that SQL on the writer, and on other connections
//	health.go, identity.go  noticing lost files, and a WAL that grows
//	backup.go               Backup, and the mark that it leaves in the copy
//	maintenance.go          Check, Compact and Salvage
//	internal/salvage        reading and copying a damaged file
//	internal/dbfile         the schema, the header and SQLite's errors
package sqlite
