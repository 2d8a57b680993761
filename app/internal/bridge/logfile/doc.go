// Package logfile is the source that follows log files, as lines or as CSV. It knows no
// store and no link, and keeps no file open between two reads.
//
// Each file has a track, whose position commits with its rows. A file is known by what
// has been read of it: a digest of its start, and the bytes before the position. Its path
// and its inode only say where to look first. The path under which a file was written is
// its origin. Origins that differ only in a date are one series, whose files are read oldest first.
//
// Each round of [Source.Read] has these steps:
//
//  1. List the files that match, and those that are named as their rotations (listing.go, names.go).
//     One that gzip has compressed stands for its contents (archive.go).
//  2. If any has changed, find the file of each track (match.go, find.go, powercut.go), give
//     tracks to the new files (adopt.go), and report what is gone (loss.go). survey.go stores the
//     result, unless a second listing shows that a rotation was under way.
//  3. Read each file up to its listed size (read.go), and commit the rows (batch.go).
//
// The start of a file gives its layout (layout.go, header.go). With that, a scanner cuts
// any run of bytes into rows, and keeps all its state in the cursor (lines.go, scan.go).
package logfile
