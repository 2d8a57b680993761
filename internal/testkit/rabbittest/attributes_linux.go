package rabbittest

import "syscall"

// attributes end a program with the test's process, even if that is killed.
func attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// survivorAttributes keep from a program the signals to the test's process group, such as that of Ctrl-C.
func survivorAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
