package sharedfile

import (
	"errors"
	"io/fs"
	"os"
)

// Windows has no devices.File, so no file here is the server's.
func identityOf(fs.FileInfo) string         { return "none" }
func mapFile(*os.File, int) ([]byte, error) { return nil, errors.ErrUnsupported }
func makePrivate([]byte) error              { return errors.ErrUnsupported }
func unmapAll(*[][]byte)                    {}

func (Mark) take(*os.File) error        { return errors.ErrUnsupported }
func (Mark) drop(*os.File) error        { return errors.ErrUnsupported }
func (Mark) isHeld(*os.File, bool) bool { return false }
