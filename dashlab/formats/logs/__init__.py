"""Logs of lengths and image sizes, in any usual format.

The format is told from the content, and columns are recognised in the first 2,000 rows. A length is a whole number from
1 to 10⁹, however it is spelt. A cell may also be a list, an attention mask, a shape of which one size varies, an
image's size or a duration. Every other row is left out and reported by its reason. A column is refused if it is mostly
fractions, or if nothing tells whether `1.024` is one.

With no column named, `names` ranks them: a mask that holds zeros, since the lists beside it are padded; the request's
length; any other length; the reply's length or a count of words; and last a name such as `size`. Labels, identifiers,
times, prices and latencies are never taken from among several. A tie is left to the user. Distinct lengths beside a
column such as `count` are a histogram, whose requests arrive in random order.

A column holds durations if its name or its cells give a unit of time. With no unit, fractions are seconds, and so are
whole numbers under `duration` whose median is at most 100. A warning names each such guess.
"""
