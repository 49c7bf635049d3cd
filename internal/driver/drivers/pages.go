package drivers

// EachOfPages visits what next returns, until that is an empty page or an error.
func EachOfPages[T any](visit func(T) error, next func() ([]T, error)) error {
	for {
		page, err := next()
		if err != nil || len(page) == 0 {
			return err
		}
		for _, item := range page {
			if err := visit(item); err != nil {
				return err
			}
		}
	}
}
