package verdict

import "fmt"

// Usable returns err, unless its methods panic, as those of a nil pointer do. Then
// it returns a plain error that says so. Every error of the user's passes through
// here first, so the rest of the library can call their methods freely.
func Usable(err error) (usable error) {
	if err == nil {
		return nil
	}
	defer func() {
		if value := recover(); value != nil {
			usable = fmt.Errorf("the flusher returned an error of type %T whose methods panic, as those of a nil pointer do: %v", err, value)
		}
	}()
	exercise(err)
	return err
}

// exercise calls what errors.Is, errors.As and the log will, on err and all that it wraps.
func exercise(err error) {
	if _, vetted := err.(*Partial); vetted || err == nil { //nolint:errorlint // This walks the tree itself.
		return
	}
	_ = err.Error()
	if e, ok := err.(interface{ Is(error) bool }); ok {
		e.Is(errNoCause)
	}
	if e, ok := err.(interface{ As(any) bool }); ok {
		e.As(new(*judged))
	}
	switch e := err.(type) { //nolint:errorlint // As above.
	case interface{ Unwrap() error }:
		exercise(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			exercise(inner)
		}
	}
}
