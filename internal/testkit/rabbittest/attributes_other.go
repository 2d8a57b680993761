//go:build !linux

package rabbittest

import "syscall"

func attributes() *syscall.SysProcAttr { return nil }

func survivorAttributes() *syscall.SysProcAttr { return nil }
