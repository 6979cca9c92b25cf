package promise

import "context"

// Interceptor is called in place of a named step's work. It is how a test fails or stops a pipeline at each step,
// without a list of the steps that could fall behind.
type Interceptor func(ctx context.Context, step string, work func(context.Context) error) error

type interceptorKey struct{}

// Intercept applies to every pipeline that is resolved beneath the context.
func Intercept(ctx context.Context, intercept Interceptor) context.Context {
	return context.WithValue(ctx, interceptorKey{}, intercept)
}

func (p *Promise) intercepted(ctx context.Context) error {
	if intercept, ok := ctx.Value(interceptorKey{}).(Interceptor); ok && p.name != "" {
		return intercept(ctx, p.name, p.work)
	}
	return p.work(ctx)
}
