"""NumPy expressions that the tests evaluate on both short and long arrays."""

# x is the input vector, M is x reshaped to 2×3, v is x[:3], p is a positive vector, s is one element of x,
# and S is a 3×3 matrix.
EXPRESSIONS = """
x + c[0]; 2 - x; c * v; v / c; 1 / x; p ** x; 2 ** x; x ** 3; -x; abs(x); x % 0.7; x // 0.7 * x; s * c; c - s;
np.float32(2) * s; np.exp(x); np.exp2(x); np.expm1(x); np.log(p); np.log2(p); np.log10(p); np.log1p(p);
np.sqrt(p); np.cbrt(x); np.square(x); np.sin(x); np.cos(x); np.tan(x); np.arcsin(x / 2); np.arccos(x / 2);
np.arctan(x); np.arctan2(v, c); np.hypot(c, v); np.sinh(x); np.cosh(x); np.tanh(x); np.arcsinh(x);
np.arccosh(1 + p); np.arctanh(x / 2); np.deg2rad(x); np.sinc(x); np.reciprocal(x); np.fabs(x);
np.logaddexp(0, x); np.logaddexp2(v, c); np.floor(x) * x; np.ceil(x) + x; np.round(x, 1) * x; np.sign(x) * x;
np.trunc(x) * x; np.fmod(x, 0.7); np.copysign(v, c); np.heaviside(x, 0.5) * x; np.float_power(p, 1.5);
np.exp(np.maximum(0, x)); np.minimum(v, c); np.maximum(s, c); np.fmax(x + gaps, 0); np.clip(x, -1, 0.6);
x.clip(min=0); np.clip(s, 0, 1); np.where(x > 0, x, 0.1 * x); np.where(c > 0, s, v); np.where(s > 0, s, 0);
(x > 0) * x; ((x > 0) & (x < 1)) * x; ~(x > 0) * x; np.where((x < -1) | (x > 1), 0, x);
np.select([x < 0, x < 1], [x * x, 2 * x], x); (x > 0).astype(float) * x; np.isclose(x, 9) + x; sp.expit(x);
sp.logit(p / 9); sp.erf(x); sp.erfc(x); sp.gammaln(p); sp.digamma(p); sp.ndtr(x); sp.log_ndtr(9 * x);
sp.gamma(x); sp.xlogy(v, p[:3]); sp.log_expit(x); sp.betaln(p, 2); sp.entr(p); sp.expit(s); np.tanh(s);
tg.sigmoid(M); tg.maximum(M, c); x.sum(); M.sum(0); M.sum(axis=1, keepdims=True); np.sum(M, (0, 1)); M.mean();
np.mean(M, -1); M.var(0); np.std(x, ddof=1); x.prod(); np.prod(M, 1); x.max(); M.max(axis=0);
np.min(M, 1, keepdims=True); np.ptp(x); np.average(v, weights=p[:3]); np.median(x); np.sort(M);
np.sum(x, where=x > 0); np.max(x, initial=0); np.add.reduce(M); np.logaddexp.reduce(x);
np.maximum.accumulate(x); np.any(x > 1) * x; np.all(M > 0, axis=0) * v; np.count_nonzero(x > 0) * x;
tg.logsumexp(x); tg.softmax(M, axis=1); tg.mean(x); tg.dot(v, c); M @ c; C @ v; v @ v; M @ C.T; C.T @ M;
M.T.dot(M); np.dot(s, v); np.outer(v, c); np.inner(M, C); np.vdot(M, C); np.kron(v, c); np.stack([M, C]) @ S;
np.tensordot(M, C, 2); np.tensordot(M, C, (0, 0)); np.cross(v, c); np.trace(S); np.subtract.outer(v, c);
np.einsum("ij,kj->ik", M, C); np.einsum("ij,ij->", M, M); np.einsum("ii", S); np.einsum("i,ij,j", v, S, c);
np.einsum("...j,j", M, v); np.einsum("ji", M); np.einsum("ij,jk->ki", M, S); np.convolve(x, c);
np.convolve(x, v[:2], "same"); np.convolve(c[:2], x, "same"); np.correlate(v[:2], x, "same");
np.correlate(x, c[:2], "same"); np.correlate(c, x, "full"); np.roll(M, (1, -4), (0, 1)); np.roll(M, 3);
np.correlate(x, v, "valid"); np.cov(M); np.corrcoef(v, c); M.T; M.ravel(); M.flatten("F");
np.reshape(x, (3, -1)); M[:, None, :]; np.squeeze(M[:1]); np.expand_dims(v, 0); M.swapaxes(0, 1);
np.concatenate([x, c, [s]]); np.stack([v, c], 1); np.vstack([M, c]); np.hstack([s, 1, v]);
np.column_stack([v, c]); np.append(v, 1); np.tile(v, 2); np.repeat(v, 2); np.roll(x, 2); np.flip(M, 1);
np.pad(v, 1); np.diag(v); np.diag(S); np.triu(S); np.split(x, 2)[1]; np.broadcast_to(v, (2, 3));
np.delete(x, 1); np.take(x, k); np.meshgrid(v, c)[0]; np.zeros_like(x) + x; np.ones_like(M) * s; x[::-2];
x[k]; M[np.arange(2), k[:2]]; v[c > 0]; M[-1, -1]; M[..., 1:]; np.asarray(x) * 2;
np.array([s, 2 * s]) @ c[:2]; sum(M); np.cumsum(x); M.cumsum(1); np.cumprod(v); np.diff(x); np.diff(M, 2);
np.diff(v, prepend=0); np.gradient(x); np.trapezoid(x, dx=0.1); np.interp(x, [-1, 0, 1], c);
np.interp([-3, 0.4, 0.7], [0, 0.5, 1], v); np.interp(s, np.sort(v), c); np.polyval(v, c);
np.polyval([1, 2], x); np.linspace(s, 2, 4); np.where(np.isnan(x + gaps), 0, x); np.nansum(x + gaps);
np.nanmean(x + gaps); np.nanmax(x + gaps); np.nanmin(M + gaps[:3], 1); np.nanstd(x + gaps);
np.nanvar(x + gaps); np.nan_to_num(x + gaps); np.isfinite(x + gaps) * x; np.nanprod(x + gaps);
np.nancumsum(x + gaps); np.divide(v, c, out=np.zeros_like(v), where=c > 0); la.norm(x); la.norm(M);
la.norm(M, axis=1, keepdims=True); la.norm(x, 1); la.norm(x, np.inf); la.norm(x, 3); la.norm(M, 1);
la.norm(M, np.inf); la.solve(S, c); la.solve(S[::-1], M.T); la.solve(np.eye(3) + C.T @ C, v); la.inv(S);
la.det(S); la.det(np.outer(v, v)[:2, :2] + C[:, :2]); la.slogdet(S[::-1])[1]; la.slogdet(S[::-1]).sign * s;
la.cholesky(S @ S.T); la.matrix_power(S, 2); la.det(np.stack([S, S.T + 1])); la.det(np.kron(S, S + 1)) / 1e6;
la.multi_dot([M, S, c]);
np.percentile(x, [10, 75]); np.full(2, s) * c[:2];
"""
EXPRESSIONS = [expression.strip() for expression in EXPRESSIONS.split(";") if expression.strip()]
