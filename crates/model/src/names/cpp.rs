//! Shortens a demangled C++ name to the function and the template arguments that say what it does.

/// Longer names lose template arguments, and then their middle.
const MAX_CHARS: usize = 72;
/// Up to here a name keeps its numbers and plumbing too, as in `scale<float, 3>`.
const MAX_WHOLE_CHARS: usize = 44;
/// Template arguments nested deeper than this, or later in a list, are not looked at.
const MAX_DEPTH: usize = 8;
const MAX_ARGUMENTS: usize = 32;

/// Index types, and arguments that libraries pass to most of their kernels.
#[rustfmt::skip]
const PLUMBING: [&str; 26] = [
    "void", "bool", "char", "int", "long", "short", "signed", "unsigned",
    "array", "Array", "tuple", "integral_constant",
    "OffsetCalculator", "TrivialOffsetCalculator", "LoadWithCast", "StoreWithCast", "LoadWithoutCast",
    "StoreWithoutCast", "TensorListMetadata", "TensorListScalarListMetadata",
    "RangePolicy", "MDRangePolicy", "TeamPolicy", "Cuda", "CudaSpace", "InvalidType",
];
const DATA_TYPES: [&str; 8] =
    ["float", "double", "Half", "BFloat16", "__half", "__nv_bfloat16", "half_t", "bfloat16_t"];
/// Functions that only pass a lambda on: the lambda's own origin says more.
const FORWARDERS: [&str; 4] =
    ["gpu_kernel_impl", "gpu_kernel_impl_nocast", "CombinedFunctorReducer", "FunctorAnalysis"];

/// Splits at a separator that stands outside all brackets.
fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut depth, mut start) = (Vec::new(), 0usize, 0);
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'<' | b'(' | b'{' | b'[' => depth += 1,
            b'>' | b')' | b'}' | b']' => depth = depth.saturating_sub(1),
            _ if depth == 0
                && index >= start
                && text.as_bytes()[index..].starts_with(separator.as_bytes()) =>
            {
                parts.push(&text[start..index]);
                start = index + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

/// The inside of the bracket that `text` starts with.
fn bracketed(text: &str) -> &str {
    let mut depth = 0usize;
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'<' | b'(' => depth += 1,
            b'>' | b')' if depth == 1 => return &text[1..index],
            b'>' | b')' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    &text[1..]
}

/// One step of a path, `name<arguments>(parameters)`, as its name and arguments.
fn name_and_arguments(step: &str) -> (&str, Vec<&str>) {
    let (name, rest) = step.split_at(step.find(['<', '(']).unwrap_or(step.len()));
    let arguments =
        if rest.starts_with('<') { split_outside_brackets(bracketed(rest), ",") } else { Vec::new() };
    (name.trim(), arguments.into_iter().map(str::trim).filter(|argument| !argument.is_empty()).collect())
}

/// The steps of a qualified name, without a return type in front.
fn path_of(name: &str) -> Vec<&str> {
    let words = split_outside_brackets(name, " ");
    let start = match words.iter().position(|word| word.contains('(')) {
        Some(function) => words[..function].iter().map(|word| word.len() + 1).sum(),
        None => 0,
    };
    split_outside_brackets(&name[start..], "::")
}

/// Demanglers write a lambda as `{lambda(int)#2}` or `'lambda0'(int)`, and nsys as `[lambda(int) (instance 2)]`.
fn lambda_number(step: &str) -> Option<u32> {
    if let Some(rest) = step.strip_prefix("'lambda") {
        return Some(rest.split('\'').next()?.parse::<u16>().map_or(1, |index| u32::from(index) + 2));
    }
    if step.starts_with("[lambda") {
        return step.rsplit_once("(instance ")?.1.strip_suffix(")]")?.parse().ok();
    }
    let number = step.strip_prefix("{lambda")?.rsplit('#').next()?;
    Some(number.split('}').next()?.parse().unwrap_or(1))
}

fn lambda_in(function: &str, number: u32) -> String {
    if number == 1 { format!("{function}::lambda") } else { format!("{function}::lambda{number}") }
}

/// `(int)3` and `3ul` as `3`; `None` for a type.
fn literal(argument: &str) -> Option<&str> {
    let value = match argument.starts_with('(') {
        true => argument.get(bracketed(argument).len() + 2..)?,
        false => argument,
    };
    let is_number = value.starts_with(|first: char| first.is_ascii_digit() || first == '-');
    (is_number || matches!(value, "true" | "false")).then(|| match is_number {
        true => value.trim_end_matches(['u', 'l']),
        false => value,
    })
}

/// nvcc wraps an extended lambda as `__nv_dl_wrapper_t<__nv_dl_tag<signature, &function, ..., number>, ...>`.
fn extended_lambda(wrapper_arguments: &[&str]) -> Option<String> {
    let tag = wrapper_arguments.iter().find(|argument| argument.starts_with("__nv_dl_"))?;
    let (_, tag_arguments) = name_and_arguments(tag);
    let function = tag_arguments.get(1)?.trim_start_matches('&');
    let function = if function.starts_with('(') { bracketed(function) } else { function };
    let number = literal(tag_arguments.last()?)?.parse().ok()?;
    Some(lambda_in(name_and_arguments(path_of(function).last()?).0, number))
}

/// A name without namespaces and parameters.
struct Node {
    base: String,
    arguments: Vec<Node>,
}

impl Node {
    fn leaf(base: impl Into<String>) -> Self {
        Self { base: base.into(), arguments: Vec::new() }
    }

    fn parse(name: &str, depth_left: usize) -> Self {
        if let Some(value) = literal(name) {
            return Self::leaf(value);
        }
        let path = path_of(name);
        let lambda = path.iter().enumerate().find_map(|(index, step)| Some((index, lambda_number(step)?)));
        let owners = &path[..lambda.map_or(path.len(), |(index, _)| index)];
        let step = owners.iter().rfind(|step| !step.starts_with("operator()")).unwrap_or(&path[0]);
        let (base, mut arguments) = name_and_arguments(step);
        arguments.truncate(if depth_left == 0 { 0 } else { MAX_ARGUMENTS });
        let only_forwards = FORWARDERS.contains(&base) || base.starts_with("cuda_parallel_launch");
        if only_forwards && let Some(first) = arguments.first() {
            return Self::parse(first, depth_left - 1);
        }
        let lambda = lambda.map(|(_, number)| lambda_in(base, number));
        if let Some(lambda) = lambda.or_else(|| extended_lambda(&arguments)) {
            return Self::leaf(lambda);
        }
        let base = match base.strip_prefix("Parallel") {
            Some(pattern @ ("For" | "Reduce" | "Scan")) if name.starts_with("Kokkos::") => {
                arguments.truncate(1);
                format!("Kokkos::parallel_{}", pattern.to_lowercase())
            }
            _ => base.to_owned(),
        };
        Self {
            base,
            arguments: arguments.iter().map(|argument| Self::parse(argument, depth_left - 1)).collect(),
        }
    }

    fn is_data_type(&self) -> bool {
        DATA_TYPES.contains(&self.base.trim_end_matches(['*', '&', ' ']).trim_end_matches(" const"))
    }

    fn is_noise(&self) -> bool {
        let base = self.base.trim_end_matches(['*', '&', ' ']);
        let first_word = base.split(' ').next().unwrap_or(base);
        base.is_empty() || literal(base).is_some() || PLUMBING.contains(&first_word)
    }

    fn spell(&self, arguments: &[String]) -> String {
        if arguments.is_empty() {
            self.base.clone()
        } else {
            format!("{}<{}>", self.base, arguments.join(", "))
        }
    }

    fn whole(&self) -> String {
        self.spell(&self.arguments.iter().map(Self::whole).collect::<Vec<_>>())
    }

    /// The innermost arguments that name an operation, since the ones around them only adapt it,
    /// and the data types.
    fn gather(&self, operations: &mut Vec<String>, data_types: &mut Vec<String>) -> bool {
        let mut has_operation = false;
        for argument in self.arguments.iter().filter(|argument| !argument.is_noise()) {
            if argument.is_data_type() {
                data_types.push(argument.base.clone());
                continue;
            }
            if !argument.gather(operations, data_types) && !operations.contains(&argument.base) {
                operations.push(argument.base.clone());
            }
            has_operation = true;
        }
        has_operation
    }

    fn essence(&self) -> String {
        let (mut arguments, mut data_types) = (Vec::new(), Vec::new());
        self.gather(&mut arguments, &mut data_types);
        arguments.extend(data_types.into_iter().next());
        arguments.truncate(MAX_ARGUMENTS);
        while arguments.len() > 1 && self.spell(&arguments).len() > MAX_CHARS {
            arguments.pop();
        }
        self.spell(&arguments)
    }
}

/// Keeps both ends, because generated names often differ only at the end.
pub fn without_middle(text: &str, max_chars: usize) -> String {
    let length = text.chars().count();
    if length <= max_chars {
        return text.to_owned();
    }
    let tail_chars = max_chars / 5;
    let head: String = text.chars().take(max_chars - tail_chars - 3).collect();
    let tail: String = text.chars().skip(length - tail_chars).collect();
    format!("{head}...{tail}")
}

pub fn shorten(name: &str) -> String {
    if !name.contains(['<', '(', ':']) || name == super::UNKNOWN_KERNEL {
        return without_middle(name, MAX_CHARS);
    }
    let name = name.replace("(anonymous namespace)::", "").replace("<unnamed>::", "");
    let name = name.strip_prefix("void ").unwrap_or(&name);
    let function = Node::parse(name, MAX_DEPTH);
    let short = Some(function.whole())
        .filter(|whole| whole.len() <= MAX_WHOLE_CHARS)
        .unwrap_or_else(|| function.essence());
    without_middle(if short.is_empty() { name } else { &short }, MAX_CHARS)
}
