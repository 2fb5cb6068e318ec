package main

import (
	"image"
	"image/color"
	"io"
	"math"
)

// This file knows what the standard decoders allocate. Width times height times 4 will not do: a pixel takes from 1 to 24 bytes, by
// facts that image.Config leaves out.

// decoderBytes gives the most that decodeAndShrink allocates for a file that image.DecodeConfig has accepted.
func decoderBytes(file io.ReaderAt, config image.Config, format string) int {
	const fixed = 512 << 10                                        // the decoder's tables, and the thumbnail
	width, height := float64(config.Width), float64(config.Height) // a header can lie enough to overflow an integer
	var bytes float64
	switch format {
	case "jpeg":
		bytes = (width + 31) * (height + 31) * jpegPixelBytes(file, config) // it decodes whole blocks
	case "png":
		bytes = width * (height + 6) * pngPixelBytes(file) // it keeps a few rows as they are in the file
	case "gif":
		bytes = width * height * 2 // only the first frame, which is copied if it is interlaced
	}
	return int(min(bytes+fixed, math.MaxInt32))
}

func pngPixelBytes(file io.ReaderAt) float64 {
	var header [29]byte
	_, _ = file.ReadAt(header[:], 0) // DecodeConfig has read as much
	depth, hasPalette, isInterlaced := header[24], header[25] == 3, header[28] == 1
	bytes := 4.0 // gray too, since a later chunk can add transparency
	if hasPalette {
		bytes = 1
	} else if depth == 16 {
		bytes = 8
	}
	if isInterlaced {
		bytes *= 2 // each pass is an image of its own
	}
	return bytes
}

func jpegPixelBytes(file io.ReaderAt, config image.Config) float64 {
	bytes, isProgressive := jpegFrame(file)
	if isProgressive {
		bytes *= 5 // it also keeps an int32 for each sample
	}
	if config.ColorModel == color.RGBAModel || config.ColorModel == color.CMYKModel {
		bytes += 4 // it converts to a second image
	}
	return bytes
}

// jpegFrame finds the frame's header, and gives the samples for each pixel. For a file with an odd layout, it assumes the worst.
func jpegFrame(file io.ReaderAt) (samples float64, isProgressive bool) {
	var segment [22]byte // enough for a frame with four components
	for at := int64(2); ; at += 2 + int64(segment[2])<<8 + int64(segment[3]) {
		_, err := file.ReadAt(segment[:], at)
		marker := segment[1]
		hasLength := marker >= 0xc0 && marker != 0xff && (marker < 0xd0 || marker > 0xd9)
		if err != nil || segment[0] != 0xff || !hasLength {
			return 4, true
		}
		if marker > 0xc2 { // not a frame
			continue
		}
		blocks := func(component byte) float64 {
			factors := segment[11+3*component]
			return float64(factors>>4) * float64(factors&15)
		}
		for component := range min(segment[9], 4) {
			samples += blocks(component) / max(blocks(0), 1)
		}
		return samples, marker == 0xc2
	}
}
