// Package seam lets a public type carry internal state that other packages of
// this module can reach and users cannot.
package seam

// Box is the underlying type of such a public type.
type Box[T any] struct{ content T }

// Wrap makes the public type B around its content.
func Wrap[B ~struct{ content T }, T any](content T) *B {
	return &B{content: content}
}

// Open returns the content of a public type.
func Open[B ~struct{ content T }, T any](b *B) T {
	return Box[T](*b).content
}
