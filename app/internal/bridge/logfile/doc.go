// Package logfile is the source that follows log files, as lines or as CSV.
package logfile
