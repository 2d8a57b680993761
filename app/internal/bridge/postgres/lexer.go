package postgres

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// forbidden start the statements that would end or change the transaction, or take over the connection.
var forbidden = strings.Fields("ABORT BEGIN COMMIT COPY DISCARD END PREPARE RELEASE RESET ROLLBACK SAVEPOINT SET START")

// parseStatement numbers the @names of one statement. It knows only enough of SQL to
// tell code from quotes and comments, and leaves the rest to the database.
func parseStatement(sql string) (*statement, error) {
	if !storable(sql) {
		return nil, errors.New("it holds a NUL, or is not UTF-8")
	}
	var s statement
	var text strings.Builder
	var begun, ended bool
	for at := 0; at < len(sql); {
		token, err := nextToken(sql[at:])
		if err != nil {
			return nil, err
		}
		replacement := token
		switch {
		case strings.TrimSpace(token) == "", strings.HasPrefix(token, "--"), strings.HasPrefix(token, "/*"):
		case token == ";":
			ended = begun
		case ended:
			return nil, errors.New("it holds several statements; join them with WITH, or call a function")
		case !begun && slices.Contains(forbidden, strings.ToUpper(token)):
			return nil, fmt.Errorf("%s cannot be used, since the statement runs in edgepost's transaction", strings.ToUpper(token))
		case !begun && strings.EqualFold(token, "DO"):
			return nil, errors.New("DO cannot take a message's values; make a procedure of it, and CALL that")
		default:
			begun = true
			replacement, err = s.replace(token, sql[:at])
		}
		if err != nil {
			return nil, err
		}
		text.WriteString(replacement)
		at += len(token)
	}
	if !begun {
		return nil, errors.New("it holds no statement")
	}
	s.text = text.String()
	return &s, nil
}

// replace returns what the database gets for a token, which follows before.
func (s *statement) replace(token, before string) (string, error) {
	if len(token) > 1 && token[0] == '$' && isDigit(token[1]) {
		return "", fmt.Errorf("$%c has no value; use one of %s", token[1], parameterNames())
	}
	if len(token) == 1 || token[0] != '@' {
		return token, nil
	}
	// The @ may end one of the operators <@, ^@ and @@, unless one has ended right before it.
	endsIn := func(operators ...string) bool {
		return slices.ContainsFunc(operators, func(o string) bool { return strings.HasSuffix(before, o) })
	}
	afterOperator := endsIn("<@", "^@", "@@")
	named := func(p parameter) bool { return p.name == token }
	known := slices.IndexFunc(parameters, named)
	switch {
	case !afterOperator && (endsIn("@") || known < 0 && endsIn("<", "^")):
		return token, nil
	case known < 0:
		return "", fmt.Errorf("%s is none of %s", token, parameterNames())
	case !slices.ContainsFunc(s.parameters, named):
		s.parameters = append(s.parameters, parameters[known])
	}
	// Without the space, the number would become part of a word before it.
	return " $" + strconv.Itoa(1+slices.IndexFunc(s.parameters, named)), nil
}

// nextToken returns the comment, quoted text, word, @name or single byte that sql starts with.
func nextToken(sql string) (string, error) {
	size, what := 1, "quote"
	switch c := sql[0]; {
	case strings.HasPrefix(sql, "--"):
		size = strings.IndexAny(sql+"\n", "\r\n")
	case strings.HasPrefix(sql, "/*"):
		size, what = commentSize(sql), "comment"
	case c == '\'', c == '"':
		size = quotedSize(sql, 0, false)
	case strings.HasPrefix(sql, "E'"), strings.HasPrefix(sql, "e'"):
		size = quotedSize(sql, 1, true)
	case c == '$':
		size = dollarSize(sql)
	case isLetter(c), c == '@' && len(sql) > 1 && isLetter(sql[1]):
		for size < len(sql) && (isLetter(sql[size]) || isDigit(sql[size]) || sql[size] == '$') {
			size++
		}
	}
	if size < 0 {
		return "", fmt.Errorf("a %s is not closed", what)
	}
	return sql[:size], nil
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isLetter(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '_' || c >= utf8.RuneSelf
}

// commentSize counts comments within the comment. Like those below, it returns -1 if there is no end.
func commentSize(sql string) int {
	for i, depth := 0, 0; i+1 < len(sql); i++ {
		switch sql[i : i+2] {
		case "/*":
			i, depth = i+1, depth+1
		case "*/":
			i, depth = i+1, depth-1
		}
		if depth == 0 {
			return i + 1
		}
	}
	return -1
}

// quotedSize measures up to the partner of the quote at open.
func quotedSize(sql string, open int, backslashes bool) int {
	quote := sql[open]
	for i := open + 1; i < len(sql); i++ {
		switch {
		case sql[i] == '\\' && backslashes, sql[i] == quote && i+1 < len(sql) && sql[i+1] == quote:
			i++
		case sql[i] == quote:
			return i + 1
		}
	}
	return -1
}

// dollarSize measures $tag$text$tag$, the start of $1, or a lone $.
func dollarSize(sql string) int {
	if len(sql) > 1 && isDigit(sql[1]) {
		return 2
	}
	i := 1
	for i < len(sql) && (isLetter(sql[i]) || isDigit(sql[i])) {
		i++
	}
	if i == len(sql) || sql[i] != '$' {
		return 1
	}
	tag := sql[:i+1]
	length := strings.Index(sql[len(tag):], tag)
	if length < 0 {
		return -1
	}
	return length + 2*len(tag)
}
