package devices

import "errors"

func openFile(string, Info) (Device, error) { return nil, errors.ErrUnsupported }
