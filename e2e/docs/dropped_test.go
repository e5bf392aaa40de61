package docs_test

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

var errorType = types.Universe.Lookup("error").Type()

// droppedErrors finds where a file ignores a call's error, assigns one to _, or stores one and does not look at it.
// It is stricter than a linter, since readers copy snippets as they are.
func droppedErrors(file *ast.File, info *types.Info) (dropped []token.Pos) {
	for node := range ast.Preorder(file) {
		var ignored ast.Expr
		switch node := node.(type) {
		case *ast.ExprStmt:
			ignored = node.X
		case *ast.GoStmt:
			ignored = node.Call
		case *ast.DeferStmt:
			ignored = node.Call
		case *ast.AssignStmt:
			for i, value := range typesOf(info, node.Rhs...) {
				if name, ok := node.Lhs[i].(*ast.Ident); ok && value == errorType && !readAfter(node, name, file, info) {
					dropped = append(dropped, name.Pos())
				}
			}
		}
		if ignored != nil && slices.Contains(typesOf(info, ignored), errorType) && !prints(ignored) {
			dropped = append(dropped, ignored.Pos())
		}
	}
	return dropped
}

// typesOf returns the type of each value that the expressions yield.
func typesOf(info *types.Info, exprs ...ast.Expr) (all []types.Type) {
	for _, expr := range exprs {
		if tuple, ok := info.TypeOf(expr).(*types.Tuple); ok {
			for value := range tuple.Variables() {
				all = append(all, value.Type())
			}
		} else {
			all = append(all, info.TypeOf(expr))
		}
	}
	return all
}

func prints(call ast.Expr) bool {
	text := types.ExprString(call)
	return strings.HasPrefix(text, "fmt.Print") || strings.HasPrefix(text, "fmt.Fprint")
}

// readAfter reports whether the variable that an assignment sets is read before it is set again. It goes by the order
// of the text, and not by branches, which is enough for a snippet.
func readAfter(assignment *ast.AssignStmt, name *ast.Ident, file *ast.File, info *types.Info) bool {
	variable, ok := info.ObjectOf(name).(*types.Var)
	if !ok {
		return false
	}
	if variable.Kind() == types.ResultVar { // The function's caller reads it.
		return true
	}
	isVariable := func(expr ast.Expr) bool {
		ident, ok := expr.(*ast.Ident)
		return ok && info.Uses[ident] == variable
	}
	var overwrite *ast.AssignStmt // The next one that sets the variable. Its right side may still read it.
	for node := range ast.Preorder(file) {
		if node.Pos() < assignment.End() {
			continue
		}
		if overwrite != nil && node.Pos() >= overwrite.End() {
			break
		}
		switch node := node.(type) {
		case *ast.AssignStmt:
			if slices.ContainsFunc(node.Lhs, isVariable) {
				overwrite = node
			}
		case *ast.Ident:
			if isVariable(node) && (overwrite == nil || node.Pos() > overwrite.TokPos) {
				return true
			}
		}
	}
	return false
}
